"""Finds the cheapest pods to remove so that a pod tree fits.

This is a set cover, so it is greedy. In each domain it takes the victims that make room for the
most pods at the least cost, keeps the cheapest domain, and then spares whatever it can. It may read
every pod of the cluster, so callers run it off the event loop."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import compress, islice
from operator import ge
from typing import NamedTuple

from grove.plan.placement.nodes import BoundPod, NodeSnapshot
from grove.plan.placement.pod_tree import NO_AFFINITY, Affinity, Assignment, PodTree
from grove.plan.placement.requirements import Amounts
from grove.plan.placement.search import FailedDomains, Search, levels_to_try, place

_BASE = 2**24
"""A cost is a number with one digit for each criterion, so that costs add up and compare."""
_UNIT = _BASE**4
"""Leaves four digits for breaking ties."""
_VIOLATION = _UNIT * _BASE**2
_UNIT_VIOLATION = _VIOLATION // 2**12
"""Exceeding a `disruptionBudget` costs more than the units do, and less than a violation."""
_MAX_REPLANS = 64
_MAX_OFFERS = 6000
"""Once it has priced this many nodes, a search is content with the domains that it has tried."""


def cost_of(*tie_breakers: int, serves: bool = False) -> int:
    """The cost of one unit. Fewer that serve are cheaper, then fewer in all, then the lesser."""
    return _UNIT * (1 + serves * _BASE) + reduce(lambda n, d: n * _BASE + d, tie_breakers, 0)


@dataclass(frozen=True, eq=False)
class Victim:
    """Pods that are of use only together, so that removing one costs them all."""

    pods: Sequence[BoundPod]
    cost: int
    budgets: Sequence[str] = ()
    """A PodDisruptionBudget's UID, once for each of the pods that it selects."""
    unit_budgets: Sequence[str] = ()
    """The UID of a component with a `disruptionBudget`, once for each unit that serves."""


class Choice(NamedTuple):
    assignments: Mapping[str, Assignment]
    victims: Sequence[Victim]
    violations: int
    """By how many pods the victims exceed PodDisruptionBudgets."""


def choose(
    tree: PodTree,
    room: NodeSnapshot,
    victims: Collection[Victim],
    allowed: Mapping[str, int] | None = None,
    failed: FailedDomains | None = None,
) -> Choice | None:
    """`allowed` are the disruptions that each budget allows. `room` is left as it was."""
    emptied = room.copy()
    for victim in victims:
        emptied.vacate(victim.pods)
    if (anywhere := place(tree, emptied, failed)) is None:
        return None
    search = _VictimSearch(tree, room.copy(), emptied, victims, allowed or {}, failed or {})
    # A victim that is larger than one part needs may have room for the next part too, or may not.
    has_parts = sum(1 for _ in _uniform_parts(tree)) > 1
    found = [search.run(looks_ahead=ahead) for ahead in ((False, True) if has_parts else (False,))]
    if not any(found):
        nodes = {assignment.node for assignment in anywhere.values()}
        found = [(anywhere, [v for v in victims if any(pod.node in nodes for pod in v.pods)])]
    spared = (search.spare(*each) for each in found if each)
    assignments, chosen = min(spared, key=lambda each: search.cost(each[1]))
    return Choice(assignments, chosen, search.cost(chosen) // _VIOLATION)


def demands_of(tree: PodTree, assignments: Mapping[str, Assignment]) -> dict[str, Counter[str]]:
    """What the pods request, by node."""
    demands = defaultdict[str, Counter[str]](Counter)
    for pod, requirements in tree.all_pods():
        demands[assignments[pod].node].update(dict(requirements.requests))
    return dict(demands)


def pods_in_the_way(
    demands: Mapping[str, Counter[str]], room: NodeSnapshot, pods: Sequence[BoundPod]
) -> list[BoundPod]:
    """Those of `pods` that must go for the demands to be met. The earlier ones are spared first."""
    room, going = room.copy(), []
    room.vacate(pods)
    for pod in (pod for pod in pods if pod.node in demands):
        room.vacate([pod], -1)
        if room.lacks(pod.node, demands[pod.node]).intersection(dict(pod.requests)):
            room.vacate([pod])
            going.append(pod)
    return going


def _uniform_parts(tree: PodTree) -> Iterator[PodTree]:
    if tree.is_uniform:
        yield tree
    else:
        yield from (part for piece in tree.contents for part in _uniform_parts(piece))


class _Placed(NamedTuple):
    pod: str
    node: int
    requests: Amounts
    affinity: Affinity


@dataclass
class _Domain:
    nodes: Sequence[int]
    affinity: Affinity
    failures: int = 0
    breadth: int = 0
    """How many levels broader than the preferred one it is."""


class _Trial(NamedTuple):
    """How a part would fit into one domain."""

    rank: tuple[int, ...]
    tree: PodTree
    steps: Sequence[Victim | _Placed]


def _pods_of(tree: PodTree) -> list[str]:
    """In an order in which the pods of like trees correspond."""
    own = sorted(tree.pods, key=lambda pod: hash(tree.pods[pod]))
    return [*own, *(pod for part in tree.parts for pod in _pods_of(part))]


@dataclass
class _Options:
    """The domains for like parts, with the trial of each until one of its nodes changes."""

    domains: list[_Domain]
    containing: dict[int, list[int]]
    trials: dict[int, _Trial | None] = field(default_factory=dict)


_Found = tuple[Mapping[str, Assignment], list[Victim]]


class _VictimSearch:
    """Walks a tree as `Search` does, but keeps the cheapest domain and not the first that fits."""

    def __init__(
        self,
        tree: PodTree,
        room: NodeSnapshot,
        emptied: NodeSnapshot,
        victims: Iterable[Victim],
        allowed: Mapping[str, int],
        failed: FailedDomains,
    ) -> None:
        self._tree, self._room, self._emptied = tree, room, emptied
        self._allowed, self._failed = allowed, failed
        self._in_order, self._as_found = Search(tree, emptied, {}).in_order, Search(tree, room, {})
        self._looks_ahead, self._offers = False, 0
        # By node, what each victim has there.
        self._shares = defaultdict[int, dict[Victim, dict[str, int]]](dict)
        for victim in victims:
            for pod in victim.pods:
                if (node := room.index.positions.get(pod.node)) is not None:
                    share = self._shares[node].setdefault(victim, {})
                    for name, amount in pod.requests:
                        share[name] = share.get(name, 0) + amount
        self._steps: list[Victim | _Placed] = []
        self._taken: set[Victim] = set()
        self._disrupted = Counter[str]()

    def run(self, *, looks_ahead: bool) -> _Found | None:
        self._looks_ahead, self._offers, index = looks_ahead, 0, self._room.index
        slots = zip(*map(self._emptied.slots, self._tree.needs), strict=True)
        useful = list(compress(range(len(index.all)), map(any, slots)))
        if not self._fit(self._tree, _Domain(useful, NO_AFFINITY), {}, 0):
            return None
        steps = list(self._steps)
        self._undo(0)
        placed = (step for step in steps if isinstance(step, _Placed))
        assignments = {p.pod: Assignment(index.all[p.node].name, p.affinity) for p in placed}
        return assignments, [step for step in steps if isinstance(step, Victim)]

    def spare(self, assignments: Mapping[str, Assignment], victims: list[Victim]) -> _Found:
        """Puts back each victim, the dearest first, without which the tree fits nearby."""
        room, needed = self._room.copy(), []
        nearby = {a.node for a in assignments.values()} | {p.node for v in victims for p in v.pods}
        demands = demands_of(self._tree, assignments)
        for victim in victims:
            room.vacate(victim.pods)
        for count, victim in enumerate(sorted(victims, key=lambda v: -self.cost([v]))):
            room.vacate(victim.pods, -1)
            if not any(room.lacks(p.node, demands.get(p.node, {})) for p in victim.pods):
                continue
            if count < _MAX_REPLANS and (other := place(self._tree, room.of(nearby), self._failed)):
                assignments, demands = other, demands_of(self._tree, other)
            else:
                room.vacate(victim.pods)
                needed.append(victim)
        return assignments, needed

    def cost(self, victims: Collection[Victim]) -> int:
        """What these victims cost beside those that are taken."""
        cost = sum(victim.cost for victim in victims)
        if budgets := [budget for victim in victims for budget in victim.budgets]:
            cost += self._excess(budgets) * _VIOLATION
        if budgets := [budget for victim in victims for budget in victim.unit_budgets]:
            cost += self._excess(budgets) * _UNIT_VIOLATION
        return cost

    def _excess(self, budgets: Iterable[str]) -> int:
        return sum(
            max(0, count - max(0, self._allowed[budget] - self._disrupted[budget]))
            for budget, count in Counter(budgets).items()
        )

    def _fit(
        self, tree: PodTree, within: _Domain, known: dict[Hashable, _Options], following: int
    ) -> bool:
        """Takes room for the tree in its cheapest domain. `following` pods will come after it."""
        if tree.is_uniform:
            return self._fit_pods(tree, within, following if self._looks_ahead else 0)
        if tree.signature not in known:
            known[tree.signature] = self._options(tree, within)
        options = known[tree.signature]
        if len(options.domains) == 1:
            return self._fill(tree, options.domains[0])
        trials = options.trials
        for number, domain in enumerate(options.domains):
            if self._offers > _MAX_OFFERS and any(trials.values()):
                break
            if number not in trials:
                trials[number] = self._trial(tree, domain)
        if (best := min(filter(None, trials.values()), key=lambda t: t.rank, default=None)) is None:
            return False
        # A like part may have made the trial, so its pods stand for this one's.
        names = dict(zip(_pods_of(best.tree), _pods_of(tree), strict=True))
        for step in best.steps:
            self._do(step._replace(pod=names[step.pod]) if isinstance(step, _Placed) else step)
        return True

    def _trial(self, tree: PodTree, domain: _Domain) -> _Trial | None:
        before = len(self._steps)
        if not self._fill(tree, domain):
            return None
        steps = self._steps[before:]
        self._undo(before)
        cost = self.cost([step for step in steps if isinstance(step, Victim)])
        return _Trial((domain.failures, cost // _UNIT, domain.breadth, cost), tree, steps)

    def _options(self, tree: PodTree, within: _Domain) -> _Options:
        """Within each level, the domains with the most free room come first."""
        options = _Options([], defaultdict(list))
        for breadth, level in enumerate(levels_to_try(tree)):
            found = self._room.index.domains(within.nodes, level).items()
            usable = [(values, nodes) for values, nodes in found if tree.may_use(values)]
            copies = self._as_found.copies(tree, [nodes for _, nodes in usable])
            for _, (values, nodes) in sorted(zip(copies, usable, strict=True), key=lambda e: -e[0]):
                for node in nodes:
                    options.containing[node].append(len(options.domains))
                affinity = within.affinity.within(tree.required, level, values)
                failures = self._failed.get((level[-1], values[-1]), 0) if level else 0
                options.domains.append(_Domain(nodes, affinity, failures, breadth))
        return options

    def _fill(self, tree: PodTree, domain: _Domain) -> bool:
        start, following = len(self._steps), tree.needs.total()
        known: dict[Hashable, _Options] = {}
        for piece in self._in_order(tree):
            before, following = len(self._steps), following - piece.needs.total()
            if not self._fit(piece, domain, known, following):
                self._undo(start)
                return False
            for options in known.values():
                for node in self._nodes_of(self._steps[before:]):
                    for number in options.containing.get(node, ()):
                        options.trials.pop(number, None)
        return True

    def _fit_pods(self, tree: PodTree, domain: _Domain, following: int) -> bool:
        (requirements,), room = tree.needs, self._room
        requests, admitting = requirements.requests, room.index.admitting(requirements.filter)
        nodes = {node for node in domain.nodes if admitting[node]}
        lacking = len(tree.pods) - sum(room.fitting(node, requests) for node in nodes)
        if lacking > 0 and not self._make_room(nodes, requests, lacking, following):
            return False
        pods, slots = iter(tree.pods), {node: room.fitting(node, requests) for node in nodes}
        for node in sorted(filter(slots.get, slots), key=lambda node: (slots[node], node)):
            for pod in islice(pods, min(len(tree.pods), slots[node])):
                self._do(_Placed(pod, node, requests, domain.affinity))
        return True

    def _make_room(self, nodes: set[int], requests: Amounts, lacking: int, following: int) -> bool:
        """Takes victims until `lacking` more like pods fit. An offer is priced again when used."""

        def rank_of(victims: list[Victim]) -> tuple[float, int, float]:
            units, rest = divmod(self.cost(victims), _UNIT)
            gain = self._gain(victims, nodes, requests)
            useful = min(gain, lacking)
            return units / useful, -min(gain, lacking + following), rest / useful

        def offer(node: int) -> tuple[tuple[float, int, float, int], list[Victim]] | None:
            """The victims that make room for one more pod on a node, at the least cost per pod."""
            self._offers += 1
            offers = (((*rank_of(v), node), v) for v in self._for_one_more(node, requests))
            return min(offers, key=lambda each: each[0], default=None)

        heap = sorted(found[0] for found in map(offer, nodes) if found)
        while lacking > 0 and heap:
            rank = heapq.heappop(heap)
            if (current := offer(rank[-1])) and current[0] > rank:
                heapq.heappush(heap, current[0])
            elif current:
                lacking -= self._gain(current[1], nodes, requests)
                for victim in current[1]:
                    self._do(victim)
                changed = nodes & self._nodes_of(current[1]) if lacking > 0 else ()
                for found in filter(None, map(offer, changed)):
                    heapq.heappush(heap, found[0])
        return lacking <= 0

    def _for_one_more(self, node: int, requests: Amounts) -> list[list[Victim]]:
        """Some ways to make room for one more pod on a node."""
        count, free = self._room.fitting(node, requests) + 1, self._room.free
        short = {n: lack for n, need in requests if (lack := need * count - free(n)[node]) > 0}
        shares = {
            victim: sizes
            for victim, share in self._shares.get(node, {}).items()
            if victim not in self._taken and any(sizes := [share.get(name, 0) for name in short])
        }
        columns = zip(short.values(), *shares.values(), strict=True)
        surplus = [sum(sizes) - lack for lack, *sizes in columns]
        if min(surplus) < 0:
            return []
        if len(shares) == 1:
            return [list(shares)]

        def unspared(order: Sequence[Victim]) -> list[Victim]:
            left, victims = surplus, []
            for victim in order:
                less = [have - size for have, size in zip(left, shares[victim], strict=True)]
                if min(less) < 0:
                    victims.append(victim)
                else:
                    left = less
            return victims

        dearest = sorted(shares, key=lambda victim: -self.cost([victim]))
        smallest = sorted(dearest, key=shares.__getitem__)
        narrowest = sorted(dearest, key=lambda victim: len(victim.pods))
        orders = dict.fromkeys(map(tuple, (dearest, smallest, narrowest)))
        # A victim with pods on other nodes may cost more than its neighbours, and free more.
        wide = (v for v in dearest if v.pods[1:] and all(map(ge, shares[v], short.values())))
        ways = (*map(unspared, orders), *([victim] for victim in wide))
        return list({frozenset(way): way for way in ways}.values())

    def _gain(self, victims: Sequence[Victim], nodes: Collection[int], requests: Amounts) -> int:
        """For how many more pods the nodes would have room without the victims."""
        gain, free = 0, self._room.free
        for node in filter(nodes.__contains__, self._nodes_of(victims)):
            shares = [self._shares[node].get(victim, {}) for victim in victims]
            after = min(
                (free(name)[node] + sum(share.get(name, 0) for share in shares)) // need
                for name, need in requests
            )
            gain += max(0, after) - self._room.fitting(node, requests)
        return gain

    def _nodes_of(self, steps: Iterable[Victim | _Placed]) -> set[int]:
        nodes, positions = set[int](), self._room.index.positions
        for step in steps:
            if isinstance(step, _Placed):
                nodes.add(step.node)
            else:
                nodes.update(positions[pod.node] for pod in step.pods if pod.node in positions)
        return nodes

    def _do(self, step: Victim | _Placed) -> None:
        self._steps.append(step)
        self._count(step, 1)

    def _undo(self, keeping: int) -> None:
        while len(self._steps) > keeping:
            self._count(self._steps.pop(), -1)

    def _count(self, step: Victim | _Placed, sign: int) -> None:
        if isinstance(step, _Placed):
            self._room.take(step.node, step.requests, sign)
            return
        self._room.vacate(step.pods, sign)
        self._taken ^= {step}
        for budget in (*step.budgets, *step.unit_budgets):
            self._disrupted[budget] += sign
