#!/bin/sh
# Starts the job that learns memory, with the Python that prepared or last restarted this run.
export HOME=/home/operator
exec /opt/plugin/.venvs/newest/bin/python -P -m lsst.ctrl.bps.htcondor.supervisor.learning "$@"
