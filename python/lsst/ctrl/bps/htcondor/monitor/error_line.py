"""Which line of an output says why a program failed, and how it is sent to the submit machine."""

import os

_PIECE_BYTES = 1 << 18
_LONGEST_ERROR = 600  # An event holds 1,023 bytes.

START_OF_TRACEBACK = "Traceback (most recent call last):"
QUANTUM_RAISED = "} failed. Exception "
# pipetask raises this after it has logged the task's own exception. It is the same for every failure.
SUMMARY_EXCEPTION = "MPGraphExecutorError: One or more tasks failed"
_ERROR_WORDS = (
    *("error", "fatal", "exception", "killed", " fault", "abort", "failed", "cannot", "unable to"),
    *("not found", "no such", "denied", "refused", "timed out", "no space", "disk full", "quota"),
)


def _names_exception(line: str) -> bool:
    name = line.partition(":")[0]
    is_one_name = name.replace(".", "").replace("_", "").isalnum()
    return is_one_name and name.endswith(("Error", "Exception", "Exit", "Interrupt"))


def index_of_error(lines: "list[str]") -> "int | None":
    """Find the last Python exception or, failing that, the last line that sounds like an error.

    The lines must not be empty. The submit machine reads outputs by the same rule.
    """
    # The command "butler" ends with a bare "Error:", after it has logged the reason.
    lines = [" " if line.strip() == "Error:" else line for line in lines]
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
        tasks_own = [index for index in exceptions if SUMMARY_EXCEPTION not in lines[index]]
        # A program may survive an exception, and then die of something else.
        fatal = [index for index in range(exceptions[-1] + 1, len(lines)) if "fatal" in lines[index].lower()]
        return (fatal or tasks_own or exceptions)[-1]
    lowered = "\n".join(lines).lower()
    position = max(map(lowered.rfind, _ERROR_WORDS))
    return lowered.count("\n", 0, position) if position >= 0 else None


def _lines_from_end(path: str) -> "list[str]":
    """Return the last lines of an output. If they only say that a quantum failed, return its error."""
    with open(path, "rb") as file:
        end = file.seek(0, os.SEEK_END)
        file.seek(max(0, end - (1 << 14)))
        tail = file.read(1 << 14).decode(errors="replace")
        if SUMMARY_EXCEPTION in tail:
            for start in range(end, max(0, end - (256 << 20)), -_PIECE_BYTES):
                file.seek(max(0, start - _PIECE_BYTES))
                _, found, rest = file.read(_PIECE_BYTES + (1 << 12)).rpartition(QUANTUM_RAISED.encode())
                if found:
                    return [START_OF_TRACEBACK, rest.partition(b"\n")[0].decode(errors="replace") or "?"]
    return [line for line in tail.splitlines()[end > 1 << 14 :] if line.strip()]


def error_in_output() -> str:
    """Return the line of the job's standard error, or else of its output, that says why it failed."""
    for path in filter(os.path.isfile, ("/proc/self/fd/2", "/proc/self/fd/1")):
        lines = _lines_from_end(path)
        index = index_of_error(lines)
        if index is not None:
            return lines[index].strip()
    return ""


def _without_password(word: str) -> str:
    """Hide a URL that may hold a password, as a site may also write each event to a log that all can read."""
    if "://" in word and ("@" in word or "?" in word):
        return word.partition("://")[0] + "://***"
    return word


def spelled(text: str, longest: int = _LONGEST_ERROR) -> str:
    """Return text as part of an event. Without parentheses, it cannot look like the heading of another."""
    data = " ".join(map(_without_password, text.split(" "))).encode()[: longest + 1]
    spelled = "".join(
        chr(byte) if 32 <= byte < 127 and byte not in b'%()"\\' else f"%{byte:02X}" for byte in data
    )
    # It is cut between words, so that no "%" loses its digits.
    return spelled if len(spelled) <= longest else spelled[:longest].rpartition(" ")[0]
