"""What must hold of a simulated set `app`, whatever its cliques and groups are.

Serving units are counted from pods, and budgets from the manifest, without the code under test.
"""

import itertools
import json
import math
from collections import defaultdict

from grove.api import kinds, labels
from grove.plan.core.writes import Delete, Update
from grove.plan.model.sizes import group_indices


def number(obj, key):
    return int(obj.metadata.annotations.get(key, 0))


def annotations_in(write):
    patch = write.patch if isinstance(write, Update) else {}
    return patch.get("metadata", {}).get("annotations", {})


def recorded_indices(record):
    runs = (run.split("-") for run in record.partition("@")[0].split(",") if run)
    return {index for run in runs for index in range(int(run[0]), int(run[-1]) + 1)}


def surge_record(component):
    record = json.loads(component.metadata.annotations.get(labels.SURGE_RECORD, "{}"))
    holds = record.get("incarnation", 0) == number(component, labels.INCARNATION)
    return record if holds else {}


def extras_of(component):
    return set(surge_record(component).get("indices", ()))


def substitutes_of(component):
    return set(map(int, surge_record(component).get("substitutes", ())))


def is_group(component):
    return hasattr(component.spec, "clique_names")


def name_of(obj):
    """Of its template, which has no hyphen."""
    return obj.metadata.name.rpartition("-")[2]


def replica_of(obj):
    return int(obj.metadata.labels[labels.SET_REPLICA])


def amount(given, size, rounding):
    return given if isinstance(given, int) else rounding(int(given[:-1]) * size / 100)


class Promises:
    def __init__(self, sim):
        self.sim = sim
        self.versions = []
        """Each instance that was ever asked for, as its members' image tags and its size."""
        self.was_on_delete = False
        self.keeps_a_whole_revision = False
        """Whether every edit was made under AllComponents, with surge in every component."""
        self.dead_pods = set()
        """The UIDs of the pods on nodes that no longer answer."""
        self.updates = []
        """The component of each write that took a serving unit other than for a scale-in."""
        self._checks, self._reconciler = [], None
        sim.before_write, sim.after_write = self._before_write, self._after_write
        self._run, sim.harness.run = sim.harness.run, self._run_and_check

    # What there is.

    def components(self, replica):
        standalone = (
            c for c in self.sim.all(kinds.CLIQUE) if labels.GROUP not in c.metadata.labels
        )
        return [c for c in (*standalone, *self.sim.all(kinds.GROUP)) if replica_of(c) == replica]

    def fresh(self, component):
        kind = kinds.GROUP if is_group(component) else kinds.CLIQUE
        return self.sim.get(kind, component.metadata.name)

    def roles(self, template):
        """Its components, by whether they are groups and by name."""
        groups = template.pod_clique_scaling_groups
        members = {name for group in groups for name in group.clique_names}
        alone = {(False, c.name): c for c in template.cliques if c.name not in members}
        return alone | {(True, group.name): group for group in groups}

    def budgets(self, component):
        """Its `maxUnavailable` and `maxSurge`."""
        resolved, size = self.sim.resolved, component.spec.replicas
        template = self.roles(resolved.revision.template).get(
            (is_group(component), name_of(component))
        )
        pace = template and template.rolling_update
        if not pace:
            return (
                template.sizes.min_available if template and resolved.strategy == "Coherent" else 1
            ), 0
        surge = amount(pace.max_surge or 0, size, math.ceil)
        return amount(pace.max_unavailable, size, math.floor) or int(not surge), surge

    def fewest_after_eviction(self, component, serving):
        """How many serving units its `disruptionBudget` keeps, or None if it has none."""
        newest = max(self.sim.all(kinds.REVISION), key=lambda each: each.revision).data
        revision = self.sim.resolved.revision if self.sim.resolved else newest
        template = self.roles(revision.template).get((is_group(component), name_of(component)))
        if not (template and template.disruption_budget):
            return None
        size = min(component.spec.replicas, max(serving, component.status.most_scheduled_replicas))
        most = template.disruption_budget.max_unavailable
        return max(min(1, size), size - amount(most, size, math.floor))

    def instances(self, group):
        members = defaultdict(list)
        for clique in self.sim.all(kinds.CLIQUE):
            if clique.metadata.controlled_by(group.metadata):
                members[int(clique.metadata.labels[labels.GROUP_REPLICA])].append(clique)
        return members

    def member_names(self, group, member):
        """Those of the revision that a member was built from."""
        hash_ = member.metadata.labels[labels.TEMPLATE_HASH]
        for data in (revision.data for revision in self.sim.all(kinds.REVISION)):
            own = self.roles(data.template).get((True, name_of(group)))
            if own and data.pod_template_hashes.get(name_of(member)) == hash_:
                return set(own.clique_names)
        return None

    # What serves.

    def ready_pods(self, clique, incarnation):
        """By index."""
        pods = (p for p in self.sim.pods_of(clique) if p.live and p.ready)
        return {p.index: p for p in pods if number(p, labels.INCARNATION) >= incarnation}

    def serving_instances(self, group):
        """The ready pods of each, by index, whether the group still wants it or not."""
        found = {}
        for index, cliques in self.instances(group).items():
            keys = (labels.INCARNATION, labels.UPDATE_INCARNATION)
            latest = max(number(each, key) for each in (group, *cliques) for key in keys)
            ready = [(each, self.ready_pods(each, latest)) for each in cliques]
            is_whole = self.member_names(group, cliques[0]) == set(map(name_of, cliques))
            if is_whole and all(len(pods) >= each.spec.quorum for each, pods in ready):
                found[index] = [pod for _, pods in ready for pod in pods.values()]
        return found

    def serving(self, component):
        """The ready pods of each serving unit that Grove has not given up, by index."""
        if not is_group(component):
            retired = surge_record(component).get("retired", ())
            pods = self.ready_pods(component, number(component, labels.INCARNATION))
            return {index: [pod] for index, pod in pods.items() if pod.metadata.uid not in retired}
        found, record = (
            self.serving_instances(component),
            component.metadata.annotations[labels.INDICES],
        )
        if not record.endswith(f"@{number(component, labels.INCARNATION)}"):
            return found
        wanted = recorded_indices(record) | extras_of(component)
        free = (index for index in itertools.count() if index not in wanted)
        lacking = max(0, component.spec.replicas - len(recorded_indices(record)))
        wanted = {*wanted, *itertools.islice(free, lacking)}
        return {index: pods for index, pods in found.items() if index in wanted}

    def counted(self, component):
        return self.serving(component).keys() - extras_of(component)

    def serves(self, resolved, replica):
        live = {(is_group(c), name_of(c)): c for c in self.components(replica)}
        wanted = [live.get(role) for role in self.roles(resolved.at(replica).layout.staying)]
        if None in wanted or len({number(c, labels.INCARNATION) for c in live.values()}) > 1:
            return False
        return all(len(self.counted(component)) >= component.spec.quorum for component in wanted)

    def has_a_whole_revision(self, replica):
        """Whether one routing revision serves in each of its roles that is not at zero."""
        live = {(is_group(c), name_of(c)): c for c in self.components(replica)}
        serving = defaultdict(set)
        for role, component in live.items():
            for pods in self.serving(component).values():
                for token in {pod.metadata.labels[labels.ROUTING_REVISION] for pod in pods}:
                    serving[token].add(role)
        at_zero = {role for role, component in live.items() if not component.spec.replicas}
        return any(
            self.roles(data.template).keys() <= serving[token] | at_zero
            for data in (revision.data for revision in self.sim.all(kinds.REVISION))
            if (token := data.routing_revision or data.generation_hash) in serving
        )

    def running_units(self, component):
        """The indices that have a pod which runs or waits to."""
        key = labels.GROUP if is_group(component) else labels.CLIQUE
        pods = (
            p
            for p in self.sim.all(kinds.POD)
            if p.metadata.labels.get(key) == component.metadata.name
        )
        own = (
            p
            for p in pods
            if not (p.finished or p.metadata.uid in self.dead_pods or self._is_overdue(p))
        )
        return {
            int(p.metadata.labels[labels.GROUP_REPLICA]) if is_group(component) else p.index
            for p in own
        }

    def _is_overdue(self, pod):
        return (pod.metadata.deletion_timestamp or self.sim.now) < self.sim.now

    # No eviction takes serving units below the disruption budget.

    def evict(self, hostname):
        """Returns the refusal, or None."""
        found = self.sim.pods()[hostname].metadata.labels
        name = found.get(labels.GROUP, found[labels.CLIQUE])
        own = (
            c for c in self.components(int(found[labels.SET_REPLICA])) if c.metadata.name == name
        )
        component = next((c for c in own if is_group(c) == (labels.GROUP in found)), None)
        is_built = component and (
            not is_group(component) or labels.INDICES in component.metadata.annotations
        )
        before = len(self.counted(component)) if is_built else 0
        refusal = self.sim.evict(hostname)
        if before and (after := len(self.counted(self.fresh(component)))) < before:
            assert after >= (self.fewest_after_eviction(component, before) or 0)
        return refusal

    def _expect_move(self, component):
        """A move takes a serving unit only if that has lost a rank, and within the budget."""
        serving, substitutes = self.counted(component), substitutes_of(component)

        def check():
            new = self.fresh(component)
            if (after := len(self.counted(new))) < len(serving):
                assert substitutes_of(new) == substitutes
                assert after >= (self.fewest_after_eviction(new, len(serving)) or 0)
            if len(substitutes_of(new)) > len(substitutes):
                kept = self.fewest_after_eviction(new, len(serving)) or new.spec.replicas
                assert len(substitutes_of(new)) <= max(1, new.spec.replicas - kept)

        self._checks.append(check)

    # No step takes serving units below the budget, or live ones above it.

    def _before_write(self, write):
        self._checks, changed = [], annotations_in(write)
        if self._reconciler == "disruption" and isinstance(write, Update):
            group = write.target.labels.get(labels.GROUP)
            self._expect_move(
                self.sim.get(kinds.GROUP if group else write.kind, group or write.target.name)
            )
        elif list(changed) == [labels.UPDATE_INCARNATION]:
            self._expect_update(self.sim.get(kinds.GROUP, write.target.labels[labels.GROUP]))
        elif labels.SURGE_RECORD in changed:
            self._expect_surge(self.sim.get(write.kind, write.target.name))
        elif list(changed) == [labels.INDICES]:
            group = self.sim.get(kinds.GROUP, write.target.name)
            before = recorded_indices(group.metadata.annotations[labels.INDICES])
            serving, kept = (
                set(self.serving_instances(group)),
                recorded_indices(changed[labels.INDICES]),
            )
            assert len(serving & kept) >= min(len(serving & before), group.spec.replicas)
        elif isinstance(write, Delete) and write.kind == kinds.POD:
            self._before_deletion(self.sim.get(kinds.POD, write.target.name))
        elif isinstance(write, Delete) and self._reconciler == "rollout":
            self._before_retirement(self.sim.get(write.kind, write.target.name))
        if self._reconciler == "rollout" and self.keeps_a_whole_revision:
            self._expect_a_whole_revision(int(write.target.labels[labels.SET_REPLICA]))

    def _before_deletion(self, pod):
        if not (pod.live and pod.ready):
            return
        owner = self.sim.get(kinds.CLIQUE, pod.metadata.labels[labels.CLIQUE])
        if number(pod, labels.INCARNATION) < number(owner, labels.INCARNATION):
            return
        if self._reconciler == "members":  # It stops the leader of an unwanted instance first.
            group = self.sim.get(kinds.GROUP, owner.metadata.labels[labels.GROUP])
            index = int(owner.metadata.labels[labels.GROUP_REPLICA])
            assert index not in group_indices(self.sim.resolved, group)
            assert pod.metadata.labels[labels.GROUP_POD_INDEX] == "0"
        elif labels.GROUP in owner.metadata.labels:
            key = labels.POD_INDEX_OFFSET
            assert pod.index >= owner.spec.replicas or number(pod, key) != number(owner, key)
        elif len(self.counted(owner)) <= owner.spec.replicas:
            self._expect_update(owner)

    def _before_retirement(self, component):
        resolved = self.sim.resolved
        assert (is_group(component), name_of(component)) not in self.roles(
            resolved.revision.template
        )
        assert not resolved.paused
        assert replica_of(component) == resolved.updating_replica >= resolved.partition

    def _expect_update(self, component):
        before, resolved = len(self.serving(component)), self.sim.resolved

        def check():
            if (after := len(self.serving(self.fresh(component)))) < before:
                self.updates.append(name_of(component))
                assert resolved.rolls
                assert not resolved.paused
                assert replica_of(component) >= resolved.partition
                assert after >= self._fewest_serving(component)

        self._checks.append(check)

    def _fewest_serving(self, component):
        placed = min(component.spec.replicas, component.status.most_scheduled_replicas)
        return placed - self.budgets(component)[0]

    def _expect_surge(self, component):
        serving, counted, extras = (
            self.serving(component),
            self.counted(component),
            extras_of(component),
        )

        def check():
            new = self.fresh(component)
            # Under AllComponents, no request reaches an extra unit until its revision is whole.
            is_unused = self.sim.resolved.replaces_all and self.counted(new) == counted
            if len(self.serving(new)) < len(serving) and not is_unused:
                assert len(self.serving(new)) >= self._fewest_serving(component)
            assert len(self.counted(new)) >= len(counted)
            if extras_of(new) - extras:
                assert not self.sim.resolved.paused
                live = (self.running_units(new) | extras_of(new)) - substitutes_of(new)
                assert len(extras_of(new) - substitutes_of(new)) <= self.budgets(new)[1]
                assert len(live) <= new.spec.replicas + self.budgets(new)[1]

        self._checks.append(check)

    def _expect_a_whole_revision(self, replica):
        def check():
            assert self.has_a_whole_revision(replica)

        # Admission warns of a partition that leaves a component no unit for the new revision.
        if self.has_a_whole_revision(replica) and not any(
            map(self._is_held_whole, self.components(replica))
        ):
            self._checks.append(check)

    def _is_held_whole(self, component):
        template = self.roles(self.sim.resolved.revision.template).get(
            (is_group(component), name_of(component))
        )
        return template and 0 < component.spec.replicas <= (template.rolling_update.partition or 0)

    def _run_and_check(self, reconciler, key, limit=None):
        """A set makes its choice of replicas without a write."""
        before, self._reconciler = self.sim.resolved if reconciler == "set" else None, reconciler
        self._run(reconciler, key, limit)
        if before and (after := self.sim.resolved) and after.replicas < before.replicas:
            serving = [
                sum(self.serves(before, n) for n in each.indices) for each in (before, after)
            ]
            assert serving[1] >= min(serving[0], after.replicas)

    def _after_write(self, write):
        for check in self._checks:
            check()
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
            assert any(tags <= members.items() and size == n for members, n in self.versions)
            assert len({pod.metadata.labels[labels.ROUTING_REVISION] for pod in pods}) == 1

    def _told_size(self, pod):
        variables = self.sim.manifest(kinds.POD, pod.metadata.name)["spec"]["containers"][0]["env"]
        return next(int(v["value"]) for v in variables if v["name"].endswith("TEMPLATE_NUM_PODS"))

    # What there is and what is reported, once the operator is at rest.

    def check_reports(self, *, all_ranks_needed):
        sim, available = self.sim, self.sim.says("Available")[0] == "True"
        assert available == all(self.serves(sim.resolved, n) for n in sim.resolved.indices)
        leaders = []
        for group in sim.all(kinds.GROUP):
            for index in self.serving_instances(group):
                pods = sim.pods(f"{group.metadata.name}-{index}-").values()
                leaders += (p for p in pods if p.metadata.labels[labels.GROUP_POD_INDEX] == "0")
                if all_ranks_needed:
                    assert set(map(self._told_size, pods)) == {sum(pod.ready for pod in pods)}
        assert sim.serving() == sorted(pod.spec.hostname for pod in leaders if pod.live)

    def check_sizes(self):
        """No component has more units than it may, and autoscalers count no extra one."""
        for component in (c for n in self.sim.resolved.indices for c in self.components(n)):
            size, status = component.spec.replicas, component.status
            running = self.running_units(component) - substitutes_of(component)
            assert len(running) <= size + self.budgets(component)[1]
            selector = status.selector if is_group(component) else status.hpa_pod_selector
            assert len(self.sim.selected_by(selector)) <= size
