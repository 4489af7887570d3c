"""A run directory on disk: a reader for each kind of file, and the `Run` that they add up to.

``events/`` turns the bytes of an event log into a record of each job and its
tries. ``states/`` weighs that record against the files that ``dagman/`` reads,
and decides the job's state. `reader` drives those steps for a whole run.
``journal/`` has what people and the supervisor have done to the run, and
``many_runs/`` finds run directories.

No daemon is asked. Any file may be missing, empty or cut off, because DAGMan
writes while we read.
"""
