"""Learning a label's first memory request from the jobs that have ended.

To follow a request on its way, read:

- ``evidence.py``, which decides what the tries show, and ``earlier_runs.py``, which reads other runs;
- ``model.py``, which turns that into a request;
- ``next_decision.py``, which keeps the request within ``site_rules.py`` and drops small changes;
- ``decisions.py``, which records the decision, and ``queued_jobs.py``, which gives it to the schedd;
- ``results.py``, which works out what it saved.

``run_start.py`` takes these steps once, when a run is prepared, and ``supervisor/learning.py`` repeats
them while it lives. What a job does with a learned request is in ``memory/``.
"""
