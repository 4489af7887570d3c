"""Finding, telling apart and reading many run directories."""
