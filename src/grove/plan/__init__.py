"""Every decision that the operator makes, as functions of what it observes and of `now`.

Nothing here does I/O or reads a clock. Functions return writes, statuses and times to look again.
"""
