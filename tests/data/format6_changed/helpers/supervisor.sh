#!/bin/sh
# Starts the supervisor, with the Python that prepared or last restarted this run.
export HOME=/home/operator
[ $# = 1 ] && [ -d "$1/jobs/wms_supervisor" ] && echo $$ >> "$1/jobs/wms_supervisor/process_ids"
exec /opt/plugin/.venvs/newest/bin/python -P -m lsst.ctrl.bps.htcondor.supervisor "$@"
