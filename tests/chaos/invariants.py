"""What must hold after every single change of a pod, and of the order of writes."""

from collections import Counter, defaultdict

from grove.api import labels
from grove.plan.core.grouping import grouped


class Watchman:
    """`minimums` are those of the cliques in each gang, by the gang's name."""

    def __init__(self, story, minimums, pods=()):
        self.violations = []
        self.created = 0
        self._story, self._minimums = story, minimums
        self._pods = {pod.metadata.uid: pod for pod in pods}
        self._may_go = {uid for uid, p in self._pods.items() if p.spec.hostname in story.doomed}
        self._stopgaps = [*story.stopgaps, *story.replaced_twice]
        self._released_with_peers = set()
        self._first_hashes = {pod.template_hash for pod in self._pods.values()}
        self._substitutes = set()
        self._replaceable_by = defaultdict(set)
        self._replaced_by = {}

    @property
    def survivors(self):
        """The hostnames of the pods that had a cause to go, and are still there."""
        return sorted(self._pods[uid].spec.hostname for uid in self._may_go & self._pods.keys())

    def see(self, old, new):
        pod = new or old
        self.created += old is None
        if old is None:
            self.note_peers(pod, self._pods.values())
        if new and _is_released(new) and not (old and _is_released(old)):
            self._judge_release(new)
        if old and _is_released(old) and not (new and new.live):
            self._judge_deletion(old)
        self._pods[pod.metadata.uid] = pod
        if new is None:
            del self._pods[pod.metadata.uid]
        if self._story.races:
            self._note_replaceable(pod)
        ready = {each.spec.hostname for each in self._live() if each.ready}
        if not self._story.serves(ready):
            self.violations.append(f"too few pods serve: {sorted(ready)}")
        serving = [self._judge_budget(budget) for budget in self._story.budgets]
        if self._story.keeps_a_revision and not set.intersection(*serving):
            self.violations.append("no routing revision serves in every component")

    def note_peers(self, new, pods):
        """Notes whether a new pod has a released peer among these, which may be a stale view's."""
        if any(map(_is_released, _peers(new, pods))):
            self._released_with_peers.add(new.metadata.uid)

    def _note_replaceable(self, changed):
        """A substitute that serves may take the place of a unit that does not, even if updated."""
        if labels.SURGE in changed.metadata.labels and changed.template_hash in self._first_hashes:
            self._substitutes.add(changed.metadata.uid)
        units = grouped(self._live(), _unit)
        serving = {unit for unit, pods in units.items() if all(pod.ready for pod in pods)}
        for unit in serving:
            if (substitute := min(p.metadata.uid for p in units[unit])) in self._substitutes:
                down = (other for other in units.keys() - serving if other[0] == unit[0])
                for pod in (pod for other in down for pod in units[other]):
                    self._replaceable_by[pod.metadata.uid].add(substitute)

    def _is_replaced_by_substitute(self, pod):
        """Each substitute is the cause for one unit."""
        substitutes = sorted(self._replaceable_by[pod.metadata.uid])
        return any(self._replaced_by.setdefault(s, _unit(pod)) == _unit(pod) for s in substitutes)

    def _judge_budget(self, budget):
        """Returns the routing revisions that serve."""
        units = defaultdict(list)
        for pod in self._pods.values():
            if not pod.gated and (unit := _unit(pod))[0] in budget.components:
                units[unit].append(pod)
        ready = ([pod for pod in pods if pod.live and pod.ready] for pods in units.values())
        serving = [pods for pods in ready if len(pods) >= budget.pods_per_unit]
        names = " and ".join(budget.components)
        if len(serving) < budget.fewest_serving:
            self.violations.append(f"only {len(serving)} units of {names} serve")
        if len(units) > budget.most_running:
            self.violations.append(f"{len(units)} units of {names} run")
        return {pods[0].metadata.labels.get(labels.ROUTING_REVISION) for pods in serving}

    def _live(self):
        return [pod for pod in self._pods.values() if pod.live]

    def _judge_release(self, pod):
        hostname, gang = pod.spec.hostname, pod.metadata.labels[labels.GANG]
        if any(each.spec.hostname == hostname for each in self._live() if _is_released(each)):
            self.violations.append(f"two ungated live pods have the index of {hostname}")
        minimums = self._minimums.get(gang)
        if minimums is None:
            self.violations.append(f"{hostname} was released in the unknown gang {gang}")
            return
        # An instance may be withdrawn or recreated while the release of a rank is under way.
        may_race = self._story.evicts or hostname in self._story.stopgaps
        if may_race and pod.metadata.uid in self._released_with_peers:
            return
        everyone = [p for p in self._live() if p.metadata.labels[labels.GANG] == gang]
        self._judge_first_release(pod, minimums, everyone)
        # What is recreated must come back whole too: a group replica, or else the gang.
        if group := pod.metadata.labels.get(labels.GROUP):
            prefix = f"{group}-{pod.metadata.labels[labels.GROUP_REPLICA]}-"
            minimums = {name: least for name, least in minimums.items() if name.startswith(prefix)}
            everyone = [p for p in everyone if _clique(p).startswith(prefix)]
        reborn = [p for p in everyone if _incarnation(p) >= _incarnation(pod)]
        self._judge_first_release(pod, minimums, reborn)
        self._released_with_peers |= {p.metadata.uid for p in _peers(pod, self._pods.values())}

    def _judge_first_release(self, pod, minimums, pods):
        """A released pod of a clique that an edit removes also shows that the gang was placed."""
        present = Counter(clique for clique, _ in {(_clique(each), each.index) for each in pods})
        short = [name for name, least in minimums.items() if present[name] < least]
        if short and not any(map(_is_released, pods)):
            self.violations.append(f"{pod.spec.hostname} was released while {short[0]} was short")

    def _judge_deletion(self, pod):
        hostname = pod.spec.hostname
        is_outdated = self._story.races and pod.template_hash in self._first_hashes
        if pod.metadata.uid in self._may_go or is_outdated or self._is_replaced_by_substitute(pod):
            return
        if hostname in self._stopgaps:
            self._stopgaps.remove(hostname)
        else:
            self.violations.append(f"a healthy pod of {hostname} was deleted without cause")


def writes_of_former_leaders(writes):
    """`writes` are pairs of a sender and a description, in the order in which they came."""
    former, leader = set(), None
    for sender, write in writes:
        if sender in former:
            yield f"{sender} sent {write} after the first write of {leader}"
        elif sender != leader:
            former.add(leader)
            leader = sender


def _peers(pod, pods):
    """The live pods of the same instance and incarnation."""
    own = (p for p in pods if p.live and _unit(p) == _unit(pod))
    is_rank = labels.GROUP in pod.metadata.labels
    return [p for p in own if is_rank and _incarnation(p) == _incarnation(pod)]


def _is_released(pod):
    return pod.live and not pod.gated


def _clique(pod):
    return pod.metadata.labels[labels.CLIQUE]


def _unit(pod):
    own = pod.metadata.labels
    if group := own.get(labels.GROUP):
        return group, own[labels.GROUP_REPLICA]
    return _clique(pod), pod.spec.hostname


def _incarnation(pod):
    return int(pod.metadata.annotations[labels.INCARNATION])
