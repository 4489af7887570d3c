config.platform.queue = "main"
config.platform.scratchDirectory = "$USER_SCRATCH/glideins"
