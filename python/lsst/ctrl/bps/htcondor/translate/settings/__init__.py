"""Reading and checking the settings of the submit YAML."""
