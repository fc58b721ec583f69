"""Which pods the webhook that fails closed is for. Python's `re` stands in for the server's RE2."""

import re

from grove.api import kinds
from grove.plan.reconcile.evictions import Evictions
from grove.webhooks import configurations, protected_pods
from grove.webhooks.protected_pods import FAILING_CLOSED, ProtectedPods, with_protection
from tests.support.manifests import budget, clique, group, pcs
from tests.support.simulation import Simulation

BUDGET = budget(1)
CHARTS = configurations.configuration(
    configurations.EVICTIONS, "", lambda hook: {"service": {"path": hook.path}}, []
)["webhooks"]


class Watched:
    def __init__(self, sim):
        self.sim, self.wake_ups = sim, 0
        protects = Evictions(sim.harness.context).protects
        self._pods = ProtectedPods(sim.harness.view, protects, self._wake)
        self._webhooks = CHARTS

    def _wake(self):
        self.wake_ups += 1

    def webhooks(self):
        """As the controller would have left them, which runs only if it has been woken."""
        if self.wake_ups:
            self._webhooks, self.wake_ups = with_protection(CHARTS, self._pods.patterns()), 0
        return self._webhooks

    def policy_for(self, name, namespace="demo"):
        """That of the one webhook that the eviction of such a pod would call, if any."""
        called = [
            webhook["failurePolicy"]
            for webhook in self.webhooks()
            if all(holds(c["expression"], namespace, name) for c in webhook["matchConditions"])
        ]
        assert len(called) <= 1
        return called[0] if called else None

    def failing_closed(self):
        """The cliques whose pods get that policy. Those of all others must be asked about too."""
        cliques = (clique.metadata.name for clique in self.sim.harness.view.cliques)
        policies = {name: self.policy_for(f"{name}-"[:58] + "x7k2p") for name in cliques}
        assert None not in policies.values()
        return sorted(name for name, policy in policies.items() if policy == "Fail")


def holds(expression, namespace, name):
    negated, subject, pattern = re.fullmatch(r"(!?)(.*)\.matches\(r?'(.*)'\)", expression).groups()
    text = name if subject == "request.name" else f"{namespace}/{name}"
    return bool(re.search(pattern, text)) != bool(negated)


def mixed(given=BUDGET, **fields):
    cliques = clique("web") | given, clique("web-2"), clique("l"), clique("w"), clique("x")
    groups = [group("g", "l", "w", **given), group("h", "x")]
    return pcs(*cliques, groups=groups, **fields)


def test_just_the_pods_with_a_budget_fail_closed_and_only_while_they_have_it():
    watched = Watched(Simulation(mixed({})).settle())
    assert watched.webhooks() == CHARTS

    watched.sim.apply(mixed()).settle()

    assert watched.failing_closed() == ["app-0-g-0-l", "app-0-g-0-w", "app-0-web"]
    assert watched.policy_for("app-0-web-x7k2p", "demo2") == "Ignore"
    assert watched.policy_for("app-0-web-5d8f9c7b6d-x7k2p") == "Ignore"
    assert watched.policy_for("my-app-0-web-x7k2p") == "Ignore"
    watched.sim.apply(mixed({})).settle()
    assert watched.webhooks() == CHARTS


def test_the_usual_pods_of_other_workloads_call_no_webhook():
    watched = Watched(Simulation(mixed()).settle())

    names = "coredns-5d8f9c7b6d-x7k2p", "kube-proxy-x7k2p", "db-0", "job-3-x7k2p", "vllm-0-1"
    assert {watched.policy_for(name) for name in names} == {None}


def test_scaling_changes_nothing_and_a_deleted_set_leaves_nothing():
    watched = Watched(Simulation(mixed()).settle())
    before = watched.webhooks()

    watched.sim.scale(kinds.GROUP, "app-0-g", 11).scale(kinds.SET, "app", 2).settle()

    assert watched.webhooks() == before
    assert {"app-0-g-10-w", "app-1-web"} <= set(watched.failing_closed())
    watched.sim.delete(kinds.SET, "app").settle()
    assert watched.webhooks() == CHARTS


def test_names_that_the_server_cuts_short_are_matched():
    for length in range(48, 53):
        name = "a" * length
        manifest = pcs(clique("w"), name=name, groups=[group("g", "w", replicas=11, **BUDGET)])
        watched = Watched(Simulation(manifest).settle())

        assert watched.failing_closed() == watched.sim.names(kinds.CLIQUE) != []


def test_a_component_that_an_edit_has_removed_is_protected_until_it_is_gone():
    watched = Watched(Simulation(pcs(clique("old") | BUDGET)).settle())
    assert watched.failing_closed() == ["app-0-old"]
    watched.sim.starts = lambda pod: False

    watched.sim.apply(pcs(clique("new"))).settle()

    assert watched.sim.names(kinds.CLIQUE) == ["app-0-new", "app-0-old"]
    assert watched.failing_closed() == ["app-0-old"]
    watched.sim.starts = lambda pod: True
    watched.sim.settle().wait(60).settle()
    assert watched.webhooks() == CHARTS


def test_past_the_limit_the_newest_sets_fail_open(monkeypatch):
    monkeypatch.setattr(protected_pods, "MAX_PATTERN", 60)
    first = Simulation(pcs(clique("w") | BUDGET, name="c")).settle()
    watched = Watched(first)

    for name in "bad":
        Simulation(pcs(clique("w") | BUDGET, name=name), harness=first.wait(1).harness).settle()

    assert watched.failing_closed() == ["a-0-w", "b-0-w", "c-0-w"]


def test_the_added_webhook_follows_the_charts_and_others_stay():
    theirs = {"name": "theirs.example.com"}
    before = with_protection([*CHARTS, theirs], ["a"])
    edited = {"clientConfig": {"caBundle": "new"}, "namespaceSelector": {"matchLabels": {"a": "b"}}}

    own, added, other = with_protection([before[0] | edited, *before[1:]], ["a"])

    assert (added["name"], other) == (FAILING_CLOSED, theirs)
    assert (own, added) == (before[0] | edited, before[1] | edited)
    assert with_protection(before, []) == [*CHARTS, theirs]
