"""The `grove` command, and how it fails: with one line, and Go Grove's exit status."""

from enum import IntEnum

KUBECONFIG_ADVICE = "name a working one with --kubeconfig, or try Grove with `grove sandbox`"


class ExitCode(IntEnum):
    FAILURE = 1
    """Bad flags, or a command other than `operator` failed."""
    CONFIGURATION = 2
    SETUP = 4
    SCHEDULER_BACKEND = 5
    RUNNING = 6


class DiffCode(IntEnum):
    """The exit codes of `kubectl diff`."""

    SAME = 0
    DIFFERENT = 1
    FAILURE = 2


class ForecastCode(IntEnum):
    SAFE = 0
    UNSAFE = 1
    """A component would stop serving, or the drain would not finish."""
    FAILURE = 2


class CommandError(Exception):
    """Ends the command with this message and exit code."""

    def __init__(self, message: object, code: ExitCode = ExitCode.FAILURE) -> None:
        super().__init__(str(message))
        self.code = code
