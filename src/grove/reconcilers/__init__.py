"""One reconciler for each kind: read the cache, ask `grove.plan`, write the difference.

Sets and scaling groups have a second one, keyed by replica, so that a change in one replica never
costs the work of all. Rollouts and gang termination, which span kinds, have one each.
"""
