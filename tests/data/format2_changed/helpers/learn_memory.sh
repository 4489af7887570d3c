#!/bin/sh
# Starts the job that learns memory, with the Python that prepared this run.
export HOME=/home/operator
exec /opt/plugin/.venvs/newest/bin/python -P -m lsst.ctrl.bps.htcondor.control.learn "$@"
