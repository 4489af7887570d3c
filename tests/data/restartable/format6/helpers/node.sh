#!/bin/sh
# DAGMan's PRE and POST scripts: node.sh MODE NODE ARGUMENT...
#
# It runs in the node's own directory. Thousands may run, so none of the modes
# asks the schedd. translate/graph.py explains the modes for groups.
#
# A restart puts this file into runs of older formats, so every mode has to
# keep its arguments.

# These have the same names in conventions.py.
DEFERRED_EXIT=96
ABORTED_EXIT=98
POST_FAILED_EXIT=99

# What DAGMan gives as the RETURN of a job that was removed.
REMOVED_RETURN=-1002

# run_command LOG WORD...: run a user's command, if there is one.
# A word is a mark and then text with octal escapes. The mark is ":" for plain
# text, and "@" for a path that starts from the run directory.
# What the command printed at earlier times is kept, as in a.pre.1.out beside a.pre.out.
run_command() {
    log=$1
    shift
    [ $# -gt 0 ] || return 0
    # sh has no arrays, so each word is taken off the front and put back decoded.
    for word; do
        text=$(printf %b "${word#?}")
        case $word in
        @*) text=$(CDPATH='' cd -P "${0%/*}/.." && pwd -P)/$text ;;
        esac
        shift
        set -- "$@" "$text"
    done
    if [ -s "$log" ]; then
        number=1
        while [ -e "${log%.out}.$number.out" ]; do number=$((number + 1)); done
        mv -- "$log" "${log%.out}.$number.out"
    fi
    "$@" >> "$log" 2>&1
}

# exit_if_job_failed RETURN: a POST script's exit code replaces its job's, so hand a failure on.
# DAGMan gives -N for signal N, and less than -1000 for a job that was removed.
exit_if_job_failed() {
    [ "$1" -gt 0 ] && exit "$1"
    [ "$1" -lt -64 ] && exit 1
    [ "$1" -lt 0 ] && exit $((128 - $1))
}

mode=$1 node=$2
shift 2

# counted FAILED_COUNT DAG_STATUS RETURN WORD...: the same as "final", for a run with a service job.
# If only that job has failed, the DAG's status is 2, and no node is counted as failed.
if [ "$mode" = counted ]; then
    failed_count=$1 dag_status=$2
    shift 2
    [ "$dag_status" = 2 ] && [ "$failed_count" = 0 ] && dag_status=0
    mode=final
    set -- "$dag_status" "$@"
fi

case $mode in
pre) # WORD...: run the user's preCmdline.
    run_command "$node.pre.out" "$@" || exit 1
    ;;
post) # RETURN WORD...: run the user's postCmdline.
    job_code=$1
    shift
    run_command "$node.post.out" "$@"
    command_code=$?
    exit_if_job_failed "$job_code"
    [ $command_code = 0 ] || exit $POST_FAILED_EXIT
    ;;
final) # DAG_STATUS RETURN WORD...: the final node's result is the run's, so fail if anything did.
    dag_status=$1 job_code=$2
    shift 2
    run_command "$node.post.out" "$@"
    command_code=$?
    [ "$job_code" = 0 ] || exit 1
    [ $command_code = 0 ] || exit $POST_FAILED_EXIT
    [ "$dag_status" = 0 ] || exit 2
    ;;
record) # RETURN [DAG_STATUS]: note how a group ended, and succeed so that the next group starts.
    group_code=$1
    echo "$group_code" > "$node.status.txt" || exit 1
    [ "$group_code" != $ABORTED_EXIT ] || exit $ABORTED_EXIT
    # Once the DAG is aborted (3) or removed (4), a node that succeeds makes DAGMan crash.
    case ${2:-} in 3 | 4) exit 1 ;; esac
    # The group was removed. If the whole run was, DAGMan may not know yet. When it learns, it kills this script.
    [ "$group_code" != $REMOVED_RETURN ] || sleep 15
    ;;
check) # STATUS_FILE: fail in the place of a group that failed.
    read -r group_code < "$1" || exit 1
    [ "$group_code" = 0 ] || exit 1
    ;;
touch) # FILE: note that a group's inputs have been made.
    : > "$1" || exit 1
    ;;
gate) # DAG_STATUS NODE_STATUS_FILE READY_NODE: hold a group back until its inputs' fate is known.
    dag_status=$1 status_file=$2 ready_node=$3
    # 0 means that all is well, and 2 that some nodes have failed. Otherwise the DAG is ending.
    [ "$dag_status" = 0 ] || [ "$dag_status" = 2 ] || exit 1
    # The group runs if its inputs have been made.
    [ -e "$node.ready" ] && exit 0
    # The status file can be large, so it is read only when it has changed.
    [ -e "$node.looked" ] && [ "$node.looked" -nt "$status_file" ] && exit $DEFERRED_EXIT
    : > "$node.looked"
    head -n 12 "$status_file" | grep -q '(aborted)' && exit 1
    # Unless the ready node has failed (6) or been pruned (7), DAGMan asks again later.
    grep -A 1 -F "Node = \"$ready_node\";" "$status_file" | grep -q 'NodeStatus = [67]' || exit $DEFERRED_EXIT
    # The inputs will never be made. The group goes on, and its entry node prunes its jobs.
    ;;
exists) # FILE: fail unless an earlier node has written this file.
    [ -f "$1" ] || exit 1
    ;;
*)
    exit 1
    ;;
esac
exit 0
