# Runs the top DAGMan of a run that has a supervisor, and has the supervisor come and go with it:
#
#     /bin/bash -p with_supervisor.sh RUN_DIRECTORY DAG CONDOR_Q CONDOR_SUBMIT CONDOR_RM DAGMAN ARGUMENT...
#
# The supervisor is no node of the DAG, because DAGMan fails a run whose SERVICE node is idle or held at
# the end. Its ad names the DAGMan job all the same, so the schedd removes it when that job is removed.
#
# The schedd takes this script for DAGMan. So it hands signals on, and ends in the way that DAGMan has.

root=$1 dag=$2 condor_q=$3 condor_submit=$4 condor_rm=$5
shift 5
node=wms_supervisor
dagman_id=${CONDOR_ID%%.*}
is_supervisor="DAGManJobId =?= $dagman_id && DAGNodeName =?= \"$node\" && JobStatus != 3 && JobStatus != 4"

# rest SECONDS: sleep in such a way that a signal is acted on.
rest() {
    sleep "$1" &
    sleeper=$!
    wait $sleeper
    sleeper=
}

# submit_supervisor: submit it unless it is in the queue, as it is when DAGMan starts for a second time.
# This sets "cluster". While it fails, the file "refusal" says why.
submit_supervisor() {
    for seconds in 5 10 20 40 80 160 0; do
        if said=$(timeout 60 "$condor_q" -constraint "$is_supervisor" -af ClusterId 2>&1) && {
            grep -qx '[0-9][0-9]*' <<< "$said" ||
                said=$(timeout 60 "$condor_submit" -terse -a "My.DAGManJobId = $dagman_id" "$node.sub" 2>&1)
        }; then
            cluster=$(grep -o '^[0-9][0-9]*' <<< "$said" | tail -n 1)
            rm -f refusal
            return 0
        fi
        printf '%s\n' "$said" > refusal
        rest $seconds
    done
    return 1
}

keep_supervisor() {
    sleeper=
    trap 'kill $sleeper; exit' TERM
    cd "$root/jobs/$node" && submit_supervisor || return
    # When jobs have failed, DAGMan removes all of its jobs before it turns to the final one.
    # An older DAGMan does not spare a job that has DAGLifetimeJob, so the supervisor is submitted again.
    until grep -q 'DAG Abort:' "$node.$cluster.log"; do rest 5; done
    submit_supervisor
}

# hand_on SIGNAL: the schedd sends USR1 to remove the run, and the others to stop DAGMan for a while.
hand_on() {
    signal=$1 is_interrupted=yes
    [ "$signal" != USR1 ] || is_removed=yes
    [ -z "$dagman" ] || kill -s "$signal" "$dagman" 2> /dev/null
}

signal= is_removed= is_interrupted=yes
(
    trap - INT QUIT
    exec "$@"
) &
dagman=$!
for name in USR1 TERM QUIT; do
    trap "hand_on $name" $name
done
# SIGKILL cannot be handed on. But it closes this pipe, and DAGMan must not outlive its job.
exec 9> >(read -r _ || kill -s KILL $dagman)
keep_supervisor > /dev/null 2>&1 9>&- &
submitter=$!

while [ -n "$is_interrupted" ]; do
    is_interrupted=
    wait $dagman 2> /dev/null
    status=$?
done
dagman=
trap '' PIPE
echo >&9
kill $submitter 2> /dev/null

# A shell gives 128 + N for signal N. But abortReturnValue can make DAGMan exit with such a code too.
died_of=
if [ $status -gt 128 ] && ! tail -n 1 -- "$dag.dagman.out" | grep -q "EXITING WITH STATUS $status\$"; then
    died_of=$(kill -l $status)
fi

# The result stays empty if the schedd is going to start DAGMan again.
result= reason=
if [ -n "$is_removed" ]; then
    result=DELETED
    reason=$(timeout 60 "$condor_q" "$dagman_id" -af 'RemoveReason ?: ""' 2> /dev/null)
elif [ $status = 0 ]; then
    result=SUCCEEDED
elif [ $status -le 2 ] || [ "$died_of" = SEGV ]; then
    result=FAILED
elif [ -z "$signal$died_of" ] && grep -qw "^SET_JOB_ATTR OnExitRemove.*ExitCode =?= $status" -- "$dag"; then
    result=FAILED
fi

if [ -n "$result" ]; then
    wait $submitter
    timeout 60 "$condor_rm" -reason "Removed by DAGMan, as the run has ended" -constraint "$is_supervisor" \
        > /dev/null 2>&1
    if grep -qx notices "$root/helpers/supervisor_duties"; then
        timeout -s KILL 300 /bin/sh "$root/helpers/supervisor.sh" "$root" $result "$reason" \
            > "$root/jobs/$node/end.txt" 2>&1
    fi
    # One that hangs would stay in the queue for ever. Its directory shows that an id has not been reused.
    while read -r process; do
        [ ! "/proc/$process/cwd" -ef "$root/jobs/$node" ] || kill -s KILL "$process"
    done 2> /dev/null < "$root/jobs/$node/process_ids"
fi

if [ -n "$died_of" ]; then
    ulimit -c 0
    exec /bin/sh -c 'kill -s "$0" $$; exit "$1"' "$died_of" $status
fi
exit $status
