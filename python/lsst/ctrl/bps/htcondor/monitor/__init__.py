"""What runs on the worker, around a job: the launcher and the monitor."""
