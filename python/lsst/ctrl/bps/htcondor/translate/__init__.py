"""From a GenericWorkflow and its settings to the plan of a run.

Nothing here writes a file or asks a daemon. To follow a translation, read:

- ``workflow.py``, which makes the plan of a whole run;
- ``graph.py``, which adds its nodes, edges and groups;
- ``jobs.py``, which makes the submit commands of each job.

``settings/`` reads the submit YAML, and ``command/`` works out what a job runs.
The other modules each handle one part of a job.
"""
