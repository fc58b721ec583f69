"""What `grove render` yields where the operator itself would wait, or go on in batches."""

from itertools import groupby

from grove.offline.render import render
from grove.plan.validation import validate_set
from tests.support.manifests import EACH, claim_template, clique, group, pcs
from tests.support.views import ENVIRONMENT, view


def rendered_kinds(manifest):
    new = view(manifest)
    objects = render(new, validate_set(new, None, ENVIRONMENT).accepted, ENVIRONMENT)
    return [(kind, len(list(alike))) for kind, alike in groupby(obj["kind"] for obj in objects)]


def test_every_replica_of_a_large_set_is_rendered_once_with_each_gang_before_its_pods():
    manifest = pcs(clique("w", 100), groups=[group("g", "w", replicas=2)], replicas=12)
    parents = [("Service", 1), ("PodCliqueScalingGroup", 1), ("PodClique", 2)]
    replica = parents + [("PodGang", 1), ("Pod", 100)] * 2

    assert rendered_kinds(manifest) == [("ControllerRevision", 1), *replica * 12]


def test_pods_follow_their_claims_and_wait_for_no_template_that_only_a_cluster_has():
    sharing = [{"name": name, "scope": EACH} for name in ("own", "elsewhere")]
    worker = clique("w", 100) | {"resourceSharing": sharing}

    kinds = rendered_kinds(pcs(worker, resourceClaimTemplates=[claim_template("own")]))

    assert kinds[-2:] == [("ResourceClaim", 100), ("Pod", 100)]
