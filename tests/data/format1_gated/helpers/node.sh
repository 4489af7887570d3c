#!/bin/sh
# DAGMan's PRE and POST scripts. Thousands may run, so none asks the schedd.
# The exit codes 96 to 99 are named in conventions.py.

# Run a user's command. Each word is ":" and then text with octal escapes.
run() {
    log=$1
    shift
    [ $# -gt 0 ] || return 0
    for word; do
        shift
        set -- "$@" "$(printf %b "${word#:}")"
    done
    "$@" >> "$log" 2>&1
}

# A POST script's exit code replaces its job's, so hand a failure on.
# DAGMan gives -N for signal N, and less than -1000 for a removed job.
keep_failure() {
    [ "$1" -gt 0 ] && exit "$1"
    [ "$1" -lt -64 ] && exit 1
    [ "$1" -lt 0 ] && exit $((128 - $1))
}

mode=$1 node=$2
shift 2
case $mode in
pre) # WORD...
    run "$node.pre.out" "$@" || exit 1
    ;;
post) # RETURN WORD...
    job=$1
    shift
    run "$node.post.out" "$@"
    own=$?
    keep_failure "$job"
    [ $own = 0 ] || exit 99
    ;;
final) # DAG_STATUS RETURN WORD...; the final node's result is the DAG's.
    dag=$1 job=$2
    shift 2
    run "$node.post.out" "$@"
    own=$?
    [ "$job" = 0 ] || exit 1
    [ $own = 0 ] || exit 99
    [ "$dag" = 0 ] || exit 2
    ;;
record) # RETURN; note how a group ended, and let the next group start.
    echo "$1" > "$node.status.txt" || exit 1
    [ "$1" != 98 ] || exit 98
    ;;
check) # STATUS_FILE; fail in the place of a group that failed.
    read -r code < "$1" && [ "$code" = 0 ] || exit 1
    ;;
touch) # FILE
    : > "$1" || exit 1
    ;;
gate) # DAG_STATUS NODE_STATUS_FILE READY_NODE; it is this group's turn.
    # Go if its inputs are made, skip it if they never will be, else ask again.
    [ "$1" = 0 ] || [ "$1" = 2 ] || exit 1
    [ -e "$node.ready" ] && exit 0
    [ -e "$node.looked" ] && [ "$node.looked" -nt "$2" ] && exit 96
    : > "$node.looked"
    head -n 12 "$2" | grep -q '(aborted)' && exit 1
    grep -A 1 -F "Node = \"$3\";" "$2" | grep -q 'NodeStatus = [67]' || exit 96
    echo 97 > "$node.status.txt"
    exit 97
    ;;
exists) # FILE
    [ -f "$1" ] || exit 1
    ;;
*)
    exit 1
    ;;
esac
exit 0
