"""Says when a set's `observedGeneration` must wait for the statuses of its components.

Dynamo takes a restart for done once the set has observed it and the component reports all of its
units as ready and updated. A status from before the edit reports just that."""

from grove.plan.model.replicas import CliqueState, GroupState, SetReplicaState


def has_misleading_status(set_replica: SetReplicaState) -> bool:
    """Whether a component claims to be updated and is not. Its next status will correct that."""
    newest = set_replica.resolved.revision.generation_hash
    for state in set_replica.component_states:
        status = state.live.status
        is_earlier = status.current_pod_clique_set_generation_hash != newest
        claims_all = status.updated_replicas >= status.replicas > 0
        if is_earlier and claims_all and _is_outdated(set_replica, state):
            return True
    return False


def _is_outdated(set_replica: SetReplicaState, state: CliqueState | GroupState) -> bool:
    is_newest = set_replica.resolved.is_newest
    if isinstance(state, CliqueState):
        pods = set_replica.standalone.pods_of(state)
        return not all(is_newest(state.template.name, pod) for pod in pods)
    replicas = map(state.replica_cliques, state.existing)
    members = (member for replica in replicas for member in replica.clique_states)
    return not all(is_newest(template.name, clique) for template, clique in members)
