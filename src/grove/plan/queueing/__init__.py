"""Gets gangs their quota from Kueue, as Kueue's own integrations do for a Job.

Grove creates the Workloads, keeps pods gated until theirs is admitted, and stops them when Kueue
evicts it. Kueue's pod groups are not used, since they cannot change their size, take a successor
for surplus, and put a finalizer on every pod.

1. `units` divides the pods that await admission into those that are admitted together.
2. The `usage` says how many pods each Workload has quota for, and which pods use it. A unit takes
   quota that is unused, such as its predecessor's. So a replacement does not queue.
3. `sync` creates a Workload for each other unit, from its `pod_sets`, and later gives the pods
   their `admission`. It gives back the quota that no pod needs, and reports through `workloads`.

A pod names its Workload and pod set once it is admitted. That is all the state there is."""
