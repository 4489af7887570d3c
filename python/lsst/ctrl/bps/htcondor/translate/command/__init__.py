"""What a job runs: its program, arguments, variables and files."""
