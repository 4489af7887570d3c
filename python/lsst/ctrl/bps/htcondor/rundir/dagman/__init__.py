"""The files that DAGMan reads and writes, apart from its event logs."""
