"""What must hold of a simulated set with a clique `web` and a group `g` of `leader` and `worker`.

Serving units are counted from pods, without the code under test.
"""

from collections import defaultdict

from grove.api import kinds, labels
from grove.plan.core.writes import Delete, Update

MEMBERS = ("leader", "worker")


def number(obj, key):
    return int(obj.metadata.annotations.get(key, 0))


def annotations_in(write):
    patch = write.patch if isinstance(write, Update) else {}
    return patch.get("metadata", {}).get("annotations", {})


def recorded_indices(record):
    runs = (run.split("-") for run in record.partition("@")[0].split(",") if run)
    return {index for run in runs for index in range(int(run[0]), int(run[-1]) + 1)}


class Promises:
    def __init__(self, sim, budget):
        """`budget` gives the `maxUnavailable` of a component under a strategy."""
        self.sim, self._budget = sim, budget
        self.versions = set()
        """Each instance that was ever asked for, as its two image tags and its number of pods."""
        self.was_on_delete = False
        self.updates = []
        """The component of each write that took a serving unit other than for a scale-in."""
        self._check_write = None
        sim.before_write, sim.after_write = self._before_write, self._after_write
        self._run, sim.harness.run = sim.harness.run, self._run_and_check

    # What serves.

    def ready_pods(self, clique, incarnation):
        pods = [p for p in self.sim.pods_of(clique) if p.live and p.ready]
        return len({p.index for p in pods if number(p, labels.INCARNATION) >= incarnation})

    def serving_pods(self, clique):
        return self.ready_pods(clique, number(clique, labels.INCARNATION))

    def serving_instances(self, group):
        members = defaultdict(list)
        for clique in self.sim.all(kinds.CLIQUE):
            if clique.metadata.controlled_by(group.metadata):
                members[int(clique.metadata.labels[labels.GROUP_REPLICA])].append(clique)

        def serves(cliques):
            keys = (labels.INCARNATION, labels.UPDATE_INCARNATION)
            latest = max(number(each, key) for each in (group, *cliques) for key in keys)
            ready = (self.ready_pods(each, latest) >= each.spec.quorum for each in cliques)
            return len(cliques) == len(MEMBERS) and all(ready)

        return {index for index, cliques in members.items() if serves(cliques)}

    def serves(self, replica):
        try:
            web = self.sim.get(kinds.CLIQUE, f"app-{replica}-web")
            group = self.sim.get(kinds.GROUP, f"app-{replica}-g")
        except LookupError:
            return False
        latest = max(number(each, labels.INCARNATION) for each in (web, group))
        if latest > min(number(each, labels.INCARNATION) for each in (web, group)):
            return False
        has_pods = self.serving_pods(web) >= web.spec.quorum
        return has_pods and len(self.serving_instances(group)) >= group.spec.quorum

    # No step takes serving units below the budget.

    def _before_write(self, write):
        self._check_write = None
        changed = annotations_in(write)
        if list(changed) == [labels.UPDATE_INCARNATION]:
            group = self.sim.get(kinds.GROUP, write.target.labels[labels.GROUP])
            self._expect_update(group, "g", lambda: len(self.serving_instances(group)))
        elif list(changed) == [labels.INDICES]:
            group = self.sim.get(kinds.GROUP, write.target.name)
            before = recorded_indices(group.metadata.annotations[labels.INDICES])
            serving, kept = self.serving_instances(group), recorded_indices(changed[labels.INDICES])
            assert len(serving & kept) >= min(len(serving & before), group.spec.replicas)
        elif isinstance(write, Delete) and write.kind == kinds.POD:
            self._before_deletion(self.sim.get(kinds.POD, write.target.name))

    def _before_deletion(self, pod):
        owner = self.sim.get(kinds.CLIQUE, pod.metadata.labels[labels.CLIQUE])
        if not (pod.live and pod.ready):
            return
        if number(pod, labels.INCARNATION) < number(owner, labels.INCARNATION):
            return
        if labels.GROUP in owner.metadata.labels:
            key = labels.POD_INDEX_OFFSET
            assert pod.index >= owner.spec.replicas or number(pod, key) != number(owner, key)
        elif self.serving_pods(owner) <= owner.spec.replicas:
            self._expect_update(owner, "web", lambda: self.serving_pods(owner))

    def _expect_update(self, component, name, count):
        before, resolved = count(), self.sim.resolved

        def check():
            if count() < before:
                self.updates.append(name)
                assert resolved.rolls
                assert not resolved.paused
                assert int(component.metadata.labels[labels.SET_REPLICA]) >= resolved.partition
                placed = min(component.spec.replicas, component.status.most_scheduled_replicas)
                assert count() >= placed - self._budget(name, resolved.strategy)

        self._check_write = check

    def _run_and_check(self, reconciler, key, limit=None):
        """A set makes its choice of replicas without a write."""
        before = self.sim.resolved if reconciler == "set" else None
        self._run(reconciler, key, limit)
        if before and (after := self.sim.resolved) and after.replicas < before.replicas:
            serving = [sum(map(self.serves, each.indices)) for each in (before, after)]
            assert serving[1] >= min(serving[0], after.replicas)

    def _after_write(self, write):
        if self._check_write:
            self._check_write()
        if write.kind == kinds.POD:
            self.check_pods()

    # Hostnames and ranks.

    def check_pods(self):
        published = self.sim.published()
        assert len(published) == len(set(published))
        instances = defaultdict(list)
        for pod in self.sim.all(kinds.POD):
            if pod.live and not pod.gated and labels.GROUP in pod.metadata.labels:
                instances[pod.spec.hostname.rsplit("-", 2)[0]].append(pod)
        for pods in instances.values():
            self._check_ranks(pods)

    def _check_ranks(self, pods):
        ranks = [pod.metadata.labels[labels.GROUP_POD_INDEX] for pod in pods]
        assert len(ranks) == len(set(ranks))
        (size,) = set(map(self._told_size, pods))
        if not self.was_on_delete:  # OnDelete gives each replaced pod the newest template.
            tags = {(p.spec.hostname.split("-")[-2], self.sim.image_of(p)[2:]) for p in pods}
            fitting = (version for version in self.versions if version[2] == size)
            assert any(tags <= set(zip(MEMBERS, version, strict=False)) for version in fitting)

    def _told_size(self, pod):
        variables = self.sim.manifest(kinds.POD, pod.metadata.name)["spec"]["containers"][0]["env"]
        return next(int(v["value"]) for v in variables if v["name"].endswith("TEMPLATE_NUM_PODS"))

    # What is reported, once the operator is at rest.

    def check_reports(self, *, all_ranks_needed):
        sim, available = self.sim, self.sim.says("Available")[0] == "True"
        assert available == all(map(self.serves, sim.resolved.indices))
        leaders = []
        for group in sim.all(kinds.GROUP):
            for index in self.serving_instances(group):
                pods = sim.pods(f"{group.metadata.name}-{index}-")
                leaders += [name for name in list(pods)[:1] if pods[name].index == 0]
                if all_ranks_needed:
                    assert {self._told_size(p) for p in pods.values()} == {
                        sum(pod.ready for pod in pods.values())
                    }
        assert sim.serving() == sorted(name for name in leaders if sim.pods()[name].live)
