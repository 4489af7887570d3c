"""Run a workflow while its pool is being broken, and check the result. See doc/developers/chaos.rst."""
