"""Has the kernel end this process at a given time, whatever state it is in.

A check before each write is not enough: the event loop sends the bytes a moment later, and a
process that is frozen in that moment sends them when it wakes. A timer's signal is handled before
the thread runs another instruction of its own. The handler is C's `_exit`, since one in Python
would run later, and the default action does not apply to a container's first process.
"""

import ctypes
import os
import signal
import sys
import threading
import time

import structlog

log = structlog.get_logger()

EXIT_CODE = signal.SIGALRM.value
"""`_exit` is called with the signal's number."""

_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_SIGEV_THREAD_ID, _TIMER_ABSTIME = 4, 1


class _SigEvent(ctypes.Structure):
    _fields_ = (
        ("value", ctypes.c_void_p),
        ("signal", ctypes.c_int),
        ("notify", ctypes.c_int),
        ("thread", ctypes.c_int),
        ("padding", ctypes.c_int * 12),
    )


def clock() -> float:
    """Unlike the monotonic clock of Linux, it runs on while the machine is suspended."""
    return time.clock_gettime(_CLOCK)


class DeadMansSwitch:
    """Create it in the thread that writes. It works only on Linux."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._timer = ctypes.c_void_p()
        self._works = sys.platform == "linux" and self._create()

    def set(self, deadline: float | None) -> None:
        """By `clock`. None turns it off."""
        if self._works:
            seconds, fraction = divmod(deadline or 0, 1)
            once = (ctypes.c_long * 4)(0, 0, int(seconds), int(fraction * 1e9))
            self._libc.timer_settime(self._timer, _TIMER_ABSTIME, once, None)

    def _create(self) -> bool:
        event = _SigEvent(None, signal.SIGALRM, _SIGEV_THREAD_ID, threading.get_native_id())
        create = getattr(self._libc, "timer_create", None)  # glibc has it here since 2.34.
        if create is None or create(_CLOCK, ctypes.byref(event), ctypes.byref(self._timer)) != 0:
            cause = os.strerror(ctypes.get_errno()) if create else "the C library is too old"
            log.warning("No kernel timer guards the Lease", error=cause)
            return False
        self._libc.signal(signal.SIGALRM, self._libc["_exit"])
        return True
