"""Selecting jobs, and what is known of each."""
