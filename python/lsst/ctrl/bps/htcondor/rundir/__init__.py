"""A run directory on disk: a reader per file, and what they add up to.

No daemon is asked. Any file may be missing, empty or cut off, as DAGMan
writes while we read.
"""
