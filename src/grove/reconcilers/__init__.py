"""Runs the reconciles of `grove.plan.reconcile` against a cluster.

Each kind has a module with its informers, its controllers and its metrics. `shared` has the driver,
which carries out what the reconciles yield.
"""
