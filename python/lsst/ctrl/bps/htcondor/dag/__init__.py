"""A DAG as a model, and its files. This package knows HTCondor's syntax, but not bps.

- ``model.py`` has the nodes, and knows no syntax;
- ``node_scripts.py`` has what DAGMan runs before and after a node;
- ``names.py`` and ``quoting.py`` make users' text safe for HTCondor's files;
- ``unquoting.py`` reads such text back;
- ``directories.py`` refuses a run directory in which the jobs would fail;
- ``launch_commands.py`` has the commands that start a job through the launcher;
- ``joins.py`` saves edges where many nodes have the same parents;
- ``syntax.py`` turns the model into the lines of those files;
- ``writer.py`` writes them to a run directory;
- ``stored_dag.py`` reads a DAG file back, and writes it with changes;
- ``edges.py`` walks along edges.
"""
