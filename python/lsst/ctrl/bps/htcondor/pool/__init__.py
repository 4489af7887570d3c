"""The only door to HTCondor's daemons.

Callers open a `session.Session`, which finds a `schedd.Schedd` to query or to
pass to `submission.submit_dag`, with the DAGMan from `dagman_choice`. Behind
these, `guard` repeats calls within a deadline, `faults` tells which failures are
worth repeating, and each call runs in a `worker_process` whose program is `worker`.

Before a submission, `environment` and `dagman_starter` write the files by which
DAGMan and the jobs get the shell's variables.
"""
