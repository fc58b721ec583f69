"""The priority of a key in a work queue, and of the writes that its reconcile makes."""

from contextvars import ContextVar
from enum import IntEnum


class Priority(IntEnum):
    BULK = -200
    LOW = -100
    NORMAL = 0
    HIGH = 100


current = ContextVar("priority", default=Priority.NORMAL)
"""The priority of the running task's writes. A controller sets it for each reconcile."""
