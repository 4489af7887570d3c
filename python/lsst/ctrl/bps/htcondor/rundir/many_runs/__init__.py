"""Finding many run directories, and telling them apart."""
