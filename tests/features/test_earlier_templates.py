"""While roles change, the pods of each template have the resources that it gave them."""

from dataclasses import replace

from grove.features.mnnvl import Mnnvl
from grove.features.sharing import ClaimSharing
from grove.plan.model.feature import Scope
from tests.support.manifests import ALL, clique, gpus, group, nvlink, pcs, sharing
from tests.support.views import accepted_template_of


def replica_during(old, new):
    earlier = accepted_template_of(old).template
    return Scope(accepted_template_of(new), (earlier,), replica=0), earlier


def domains(scope):
    return sorted(resource.name for resource in Mnnvl(enabled=True).resources(scope))


def test_a_clique_that_moves_has_a_domain_of_each_group_in_that_group_only():
    worker = clique("w", podSpec=gpus(1))
    old, new = (
        pcs(worker, groups=[group(name, "w", annotations=nvlink(name * 2, "group-replica"))])
        for name in "gh"
    )
    replica, earlier = replica_during(old, new)
    (g,), (h,) = (t.pod_clique_scaling_groups for t in (earlier, replica.accepted.template))

    assert domains(replica) == []
    assert domains(replace(replica, group=g, group_replica=1)) == ["app-0-g-1-gg"]
    assert domains(replace(replica, group=h, group_replica=1)) == ["app-0-h-1-hh"]


def test_a_clique_that_leaves_its_group_does_not_take_the_groups_domain_along():
    worker = clique("w", podSpec=gpus(1))
    old = pcs(worker, groups=[group("g", "w", annotations=nvlink("x", "clique"))])
    replica, earlier = replica_during(old, pcs(worker))
    standalone = replace(replica, clique=earlier.cliques[0])
    member = replace(standalone, group=earlier.pod_clique_scaling_groups[0], group_replica=0)

    assert (domains(standalone), domains(member)) == ([], ["app-0-g-0-w-x"])


def test_a_removed_clique_keeps_the_claims_that_a_filter_gave_it():
    def selecting(name, *others):
        only = {"filter": {"childCliqueNames": [name]}}
        return pcs(clique(name), *others, **sharing(("t", ALL, only)))

    replica, earlier = replica_during(selecting("a", clique("c")), selecting("b"))
    cliques = *earlier.cliques, *replica.accepted.template.cliques

    needs = {c.name: ClaimSharing().needs(replace(replica, clique=c, pod=0), {}) for c in cliques}

    assert needs == {"a": ["app-all-t"], "b": ["app-all-t"], "c": []}
