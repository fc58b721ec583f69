"""Chooses domains for gangs on kube-scheduler, and holds gangs back until they fit.

`steering` turns a gang's gated pods into requests. The `board` answers those of all gangs in order,
by a `search` in the `room` that the `ledger` has added up. The answer reaches pods as `pins`.
"""
