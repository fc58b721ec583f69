"""Whole reconciles, one module for each kind, with the triggers that wake them.

A reconcile is a generator: it reads the `View`, yields `effects`, and returns when it wants to run
again. It does no I/O, so the operator, `grove render`, `grove diff` and tests run the same code.

Sets and scaling groups have further reconcilers that are keyed by replica, so that a change in one
replica never costs the work of all.
"""
