from grove.api import labels
from grove.plan.core.children import without
from grove.plan.status.aggregate import would_miss_replicas
from tests.support.manifests import clique, pcs
from tests.support.views import Built

LABEL = labels.REPRESENTS_SET_REPLICA


def test_a_selector_changes_only_once_the_pods_that_there_are_have_their_label():
    built = Built(pcs(clique("w", 2)))
    first, second = built.pods("app-0-w")
    adopted = built.pod("app-0-w", 0, labels=without(first.metadata.labels, [LABEL]))

    assert would_miss_replicas("old", "new", LABEL, [adopted, second], available=1)
    assert not would_miss_replicas("old", "new", LABEL, [first, second], available=1)
    assert not would_miss_replicas("old", "new", LABEL, [], available=1)
    assert not would_miss_replicas(None, "new", LABEL, [adopted, second], available=1)
