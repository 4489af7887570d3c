# Starts a program with the variables in a run's environment file:
#
#     /bin/bash -p launch.sh [--monitor MONITOR] [--values VALUES] FILE KEPT PROGRAM ARGUMENT...
#
# FILE holds entries NAME=value, each ended by a zero byte. They replace the
# variables that this script is started with, apart from those named in KEPT.
# KEPT has "=" around each name, as in "=A=B=", because no name can hold one.
#
# VALUES has entries of the same form. Each replaces the text <ENV:NAME> in the
# arguments, and in the variables that KEPT names.
#
# The program takes the place of this process, so HTCondor sees its own exit
# code, signal and memory. MONITOR, which is monitor.py, comes between the two if
# it can work here. With -p, bash runs no start-up file, and takes no options or
# functions from the environment.

# Bash then treats all text as bytes. Any earlier value is put back below.
LC_ALL=C

# need FILE: end the job unless it can read a file.
need() {
    [ -r "$1" ] && return
    echo "Error: cannot read $1, which has variables of the shell that submitted the run." >&2
    exit 126
}

# fill TEXT: set _bps_entry to the text, with the values put in. A value is not searched in its turn.
fill() {
    _bps_rest=$1 _bps_entry=
    while [[ $_bps_rest =~ $_bps_reference ]]; do
        _bps_before=${_bps_rest%%"${BASH_REMATCH[0]}"*}
        _bps_entry+=$_bps_before${_bps_values[${BASH_REMATCH[1]}]-${BASH_REMATCH[0]}}
        _bps_rest=${_bps_rest:${#_bps_before}+${#BASH_REMATCH[0]}}
    done
    _bps_entry+=$_bps_rest
}

_bps_reference='<ENV:([A-Za-z0-9_]+)>'
declare -A _bps_values=()
_bps_monitor=
if [ "$1" = --monitor ]; then
    _bps_monitor=$2
    shift 2
fi
if [ "$1" = --values ]; then
    need "$2"
    while IFS= read -r -d '' _bps_entry; do
        _bps_values[${_bps_entry%%=*}]=${_bps_entry#*=}
    done < "$2"
    shift 2
    _bps_filled=()
    for _bps_entry; do
        fill "$_bps_entry"
        _bps_filled+=("$_bps_entry")
    done
    set -- "${_bps_filled[@]}"
fi

_bps_file=$1
_bps_kept=$2
shift 2
_bps_for_env=()

# give ENTRY: have the program get one variable.
#
# Most are exported, as other users of the machine can see a command's arguments.
# The rest become arguments of env. They are those whose names bash cannot take,
# those that bash changes or acts on, and those that would change how env is loaded.
give() {
    case ${1%%=*} in
    [0-9_]* | *[!A-Za-z0-9_]* | BASH* | COMP* | EPOCH* | FUNC* | HIST* | LC_* | LD_* | MAIL* | OPT* | PS[0-4] | \
        CHILD_MAX | COLUMNS | DIRSTACK | EUID | GLOBIGNORE | GROUPS | IFS | IGNOREEOF | LANG | LINENO | LINES | \
        OLDPWD | PIPESTATUS | POSIXLY_CORRECT | PPID | PWD | RANDOM | SECONDS | SHELLOPTS | SHLVL | SRANDOM | \
        TMOUT | UID | histchars | ignoreeof)
        _bps_for_env+=("$1")
        ;;
    *)
        export "$1"
        ;;
    esac
}

# The kernel still has the variables as they were before bash changed any.
if [ -r /proc/$$/environ ]; then
    while IFS= read -r -d '' _bps_entry; do
        case $_bps_kept in
        *"=${_bps_entry%%=*}="*) fill "$_bps_entry" ;;
        esac
        case $_bps_entry in
        [!=]*=*) give "$_bps_entry" ;;
        esac
    done < /proc/$$/environ
fi

need "$_bps_file"
while IFS= read -r -d '' _bps_entry; do
    case $_bps_kept in
    *"=${_bps_entry%%=*}="*) ;;
    *) give "$_bps_entry" ;;
    esac
done < "$_bps_file"

# HTCondor makes a job's executable runnable when it carries it, but this one came as an input.
case $1 in
./*) [ -x "$1" ] || command -p chmod u+x "$1" ;;
esac

# env would take a program with "=" in its path for a variable. So nice starts it, and changes nothing.
case $1 in
*=*) set -- "$(command -pv nice)" -n 0 "$@" ;;
esac

# Bash adds the first four of its own accord.
set -- /usr/bin/env -u _ -u OLDPWD -u PWD -u SHLVL -u LC_ALL -- "${_bps_for_env[@]}" "$@"

# Without chirp, the monitor could tell nobody anything.
if [ -n "$_bps_monitor" ] && [ -r "$_CONDOR_CHIRP_CONFIG" ] && [ -r /proc/$$/status ]; then
    # The monitor gets the words as variables. As its arguments, they would show for as long as the job runs,
    # and Python would need 25 times their size. It also needs to know which signals are ignored.
    export LC_ALL _bps_status=$(< /proc/$$/status) _bps_words=0
    for _bps_entry; do
        export "_bps_word_$((_bps_words++))=$_bps_entry"
    done
    # The machine's own Python is on a local disk, and the job's may not be. RHEL 8 has the second.
    for _bps_python in /usr/bin/python3 /usr/libexec/platform-python python3; do
        # The job's may be a script, such as pyenv's, which would change the job's variables.
        if [ $_bps_python = python3 ]; then
            _bps_python=$({ python3 -I -S -c 'import sys; print(sys.executable)'; } < /dev/null 2> /dev/null)
        fi
        if { "$_bps_python" -I -S "$_bps_monitor" --check; } < /dev/null > /dev/null 2>&1; then
            exec "$_bps_python" -I -S "$_bps_monitor"
        fi
    done
    unset _bps_status "${!_bps_word@}"
fi
exec "$@"
