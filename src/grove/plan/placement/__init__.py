"""Gang scheduling and topology packing for kube-scheduler, which binds one pod at a time.

Grove keeps a gang's pods gated until it has found room for them. It then releases them with node
affinity for the topology domains that it chose, and kube-scheduler binds them.

1. A gang's reconcile calls `place_gang`. Its `layout` has the constraints around each clique, and
   the domains that released pods have fixed. `requests` turns the gated pods into `pod_tree`s.
2. The requests wait in the `queue`. Each `cycle` answers them in order, by a `search` of a snapshot
   of the `nodes` for each pod's `requirements`, and reserves the room that it finds.
3. The gang is reconciled again, and releases its pods or reports its shortfall. Pods that are not
   bound in time are deleted, and their replacements try other domains first.

Where free room is not enough, `answers` turns to `preemption`, which looks for `victims` of lower
priority. `starvation` keeps room for the first gang in the queue while it comes free, and
`deadlocks` has gangs that were not held give their nodes back. `autoscaling` asks for more nodes,
and `narrowing` steers those into one domain.

A broken clique may be tied to a full domain by its remaining pods. `moves` then asks for room for
all of it, also where the scheduler enforces the constraints itself.

`PlacementQueue` and `NodeCache` are state that outlives a reconcile; all else is computed from its
arguments. After a restart, informers refill the cache and gangs post their requests again. Only
backoffs, reservations and nominations are lost."""
