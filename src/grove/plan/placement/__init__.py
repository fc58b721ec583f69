"""Chooses domains for gangs on kube-scheduler, and holds gangs back until they fit.

`place` turns a gang's gated pods into `requests`. The `queue` answers those of all gangs in order,
by a `search` in a `snapshot` of what `nodes` has added up. The answer reaches pods as affinity."""
