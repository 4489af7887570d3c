"""A run directory on disk: a reader for each kind of file, and the `Run` that they add up to.

An event log goes through three steps. `event_parser` turns its bytes into the
typed events of `events`. `job_records` folds those into a record of each job
and its tries. `job_states` weighs that record against DAGMan's other files,
and decides the job's state. `reader` drives the steps for a whole run.

No daemon is asked. Any file may be missing, empty or cut off, because DAGMan
writes while we read.
"""
