# The platform "loopback" for ctrl_execute: the tests' private Slurm, on this machine.
config.platform.scheduler = "slurm"
config.platform.localScratch = "$USER_SCRATCH/glideins"
config.platform.peakcpus = 16
config.platform.peakmemory = 131072
