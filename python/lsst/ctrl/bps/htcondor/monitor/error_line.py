"""Which line of an output says why a program failed, and how it is sent to the submit machine."""

START_OF_TRACEBACK = "Traceback (most recent call last):"
QUANTUM_RAISED = "} failed. Exception "
# pipetask raises this after it has logged the task's own exception. It is the same for every failure.
_SUMMARY_EXCEPTION = "MPGraphExecutorError: One or more tasks failed"
_FATAL_SIGNALS = (
    *("aborted", "bus error", "illegal instruction", "segmentation fault"),
    *("floating point exception", "floating-point exception"),
)
_IN_DUMP = (" ", "Current thread", "Thread 0x", "Stack (most recent")
_END_OF_DUMP = "Extension modules: "
_ERROR_WORDS = (
    *("error", "fatal", "exception", "killed", " fault", "abort", "failed", "cannot", "unable to"),
    *("not found", "no such", "denied", "refused", "timed out", "no space", "disk full", "quota"),
)


def _names_exception(line: str) -> bool:
    name = line.partition(":")[0]
    is_one_name = name.replace(".", "").replace("_", "").isalnum()
    return is_one_name and name.endswith(("Error", "Exception", "Exit", "Interrupt"))


def is_start_of_stack_dump(line: str) -> bool:
    """Say whether a line is the first that Python's faulthandler prints when a signal ends a process."""
    return line.startswith("Fatal Python error: ") and line[20:].strip().lower() in _FATAL_SIGNALS


def blank_stack_dumps(lines: "list[str]") -> "list[str]":
    """Replace each line of faulthandler's by a space. It is on where the monitor watches for a hang."""
    kept, is_in_dump = [], False
    for line in lines:
        is_in_dump = is_start_of_stack_dump(line) or (is_in_dump and (not line or line.startswith(_IN_DUMP)))
        kept.append(" " if is_in_dump or line.startswith(_END_OF_DUMP) else line)
    return kept


def index_of_error(lines: "list[str]") -> "int | None":
    """Find the last Python exception or, failing that, the last line that sounds like an error.

    The lines must not be empty. The submit machine reads outputs by the same rule.
    """
    # The command "butler" ends with a bare "Error:", after it has logged the reason.
    lines = [" " if line.strip() == "Error:" else line for line in blank_stack_dumps(lines)]
    exceptions = []
    is_in_traceback = False
    for index, line in enumerate(lines):
        if line.endswith(START_OF_TRACEBACK):
            is_in_traceback = True
        elif not line[0].isspace():
            if is_in_traceback or _names_exception(line):
                exceptions.append(index)
            is_in_traceback = False
    # Logging often goes on after the line that matters.
    if exceptions:
        tasks_own = [index for index in exceptions if _SUMMARY_EXCEPTION not in lines[index]]
        # A program may survive an exception, and then die of something else.
        fatal = [index for index in range(exceptions[-1] + 1, len(lines)) if "fatal" in lines[index].lower()]
        return (fatal or tasks_own or exceptions)[-1]
    lowered = "\n".join(lines).lower()
    position = max(map(lowered.rfind, _ERROR_WORDS))
    return lowered.count("\n", 0, position) if position >= 0 else None


def without_password(word: str) -> str:
    """Hide a URL that may hold a password, as a site may also write each event to a log that all can read."""
    if "://" in word and ("@" in word or "?" in word):
        return word.partition("://")[0] + "://***"
    path, _, query = word.partition("?")  # urllib3 quotes a signed URL without its host.
    return f"{path}?***" if path and "=" in query and not word.startswith("=?=") else word


def spelled(text: str, longest: int = 600) -> str:
    """Return text as part of an event or of a ClassAd string, in a form that ``unquote`` reads.

    Without parentheses, it cannot look like the heading of another event.
    """
    data = " ".join(map(without_password, text.split(" "))).encode()[: longest + 1]
    spelled = "".join(
        chr(byte) if 32 <= byte < 127 and byte not in b'%()"\\' else f"%{byte:02X}" for byte in data
    )
    if len(spelled) <= longest:
        return spelled
    # It is cut between words or, if there is only one, where no "%" loses its digits.
    return spelled[:longest].rpartition(" ")[0] or spelled[:longest].partition("%")[0]
