#!/bin/sh
# Every job, PRE command and POST command of a chaos run: job.sh DIRECTORY STEP NAME HABIT TROUBLE
#
# It is also the run's notifyCommand, with the step "told".
#
# It writes what it does to DIRECTORY/record. evidence.py explains the lines, and plan.py the habits.
directory=$1 step=$2 name=$3 habit=$4 trouble=$5
cluster=0

# note KIND VALUE: add a line to the record. One short write is never mixed with another.
note() {
    echo "$1 $name $cluster $2" >> "$directory/record"
}

is_mended() {
    [ -e "$directory/mended/$name" ]
}

# fail HOW ERROR: end with an error, and with the exit code that is not retried.
fail() {
    note end "$1"
    echo "$2" >&2
    exit 1
}

meet_outage() {
    fail outage "OSError: [Errno 116] Stale file handle"
}

use_file_system() {
    [ "$trouble" = spared ] || [ ! -e "$directory/outage" ] || meet_outage
}

# wait_for FILE: run until the harness makes that file.
wait_for() {
    until [ -e "$directory/$1" ]; do
        use_file_system
        sleep 1
    done
}

# Succeed only the first time that this job asks.
is_first_try() {
    [ ! -e "$directory/tried/$name" ] && : > "$directory/tried/$name"
}

# need MIB: with less memory than that, die as if the kernel had killed the job.
need() {
    [ "$memory" -ge "$1" ] && return
    note end memory
    kill -KILL $$
}

if [ "$step" = told ]; then
    read -r notice
    name=${notice#*\"event\": \"} state=${notice#*\"state\": \"}
    name=${name%%\"*}
    note told "${state%%\"*}"
    exit 0
fi

if [ "$step" != job ]; then
    if [ "$habit" = "bad_$step" ] && ! is_mended; then
        note "$step" fatal
        exit 1
    fi
    note "$step" ok
    exit 0
fi

# shellcheck disable=SC2046
set -- $(awk '{ ad[$1] = $3 }
    END { print ad["ClusterId"], ad["RequestMemory"], ad["JobPrio"], ad["NumShadowStarts"] }' "$_CONDOR_JOB_AD")
cluster=$1 memory=$2 priority=$3 slots=$4
note start "$memory $priority $slots"
[ -z "$SICK" ] || fail sick "ImportError: libcfitsio.so.10: cannot open shared object file"
use_file_system

case $habit in
hanging)
    if is_first_try; then
        note end hang
        sleep 1000
    fi
    ;;
patient)
    [ "$(grep -c "^end $name .* outage" "$directory/record")" -ge 3 ] || meet_outage
    if is_first_try; then
        note end error
        exit 3
    fi
    ;;
slow)
    sleep 3
    ;;
anchor)
    wait_for calm
    ;;
gate)
    wait_for "open/$name"
    ;;
flaky)
    if is_first_try; then
        note end error
        exit 3
    fi
    ;;
crashing)
    if is_first_try; then
        note end crash
        ulimit -c 0
        kill -SEGV $$
    fi
    sleep 3
    ;;
hungry)
    need 500
    sleep 3
    ;;
climbing)
    need 500
    wait_for calm
    ;;
greedy)
    is_mended || need 1000000
    ;;
swelling)
    if [ "$memory" -lt 200 ]; then
        # dd keeps its buffer for as long as nothing reads it, which is until the pool stops the job.
        slot=$(sed -n 's/^Memory = //p' "$_CONDOR_MACHINE_AD")
        note end memory
        dd if=/dev/zero bs=$((slot + 32))M count=1 | sleep 1000
        exit 3
    fi
    ;;
broken | broken_anchor)
    is_mended || fail fatal "KeyError: 'g'"
    [ "$habit" = broken ] || wait_for calm
    ;;
esac
note end ok
