"""The objects of a set replica and of a group replica."""

import pytest

from grove.api import kinds, labels
from grove.api.meta import Owner, OwnerReference
from grove.plan.core.writes import Create, Delete, Update, finalizer_writes, merge_patch
from grove.plan.workload.cliques import member_writes
from grove.plan.workload.set_replica import replica_writes
from tests.support.manifests import IN_ORDER, chat, clique, group, pcs, pod_spec
from tests.support.views import NOW, Built, changed, resolved_set_of


def writes_for(manifest, live):
    return list(replica_writes(resolved_set_of(manifest), 0, live))


def test_a_member_of_a_scaled_gang_carries_its_whole_place():
    metadata = Built(chat()).cliques["chat-0-prefill-2-worker"].metadata

    assert len(metadata.labels.pop(labels.TEMPLATE_HASH)) == 12
    assert len(metadata.labels.pop(labels.ROUTING_REVISION)) == 12
    assert metadata.labels == {
        "app.kubernetes.io/managed-by": "grove-operator",
        "app.kubernetes.io/part-of": "chat",
        "app.kubernetes.io/component": "pcsg-podclique",
        "app.kubernetes.io/name": "chat-0-prefill-2-worker",
        "grove.io/podcliqueset-replica-index": "0",
        "grove.io/podcliquescalinggroup": "chat-0-prefill",
        "grove.io/podcliquescalinggroup-replica-index": "2",
        "grove.io/podgang": "chat-0-prefill-0",
        "grove.io/base-podgang": "chat-0",
    }
    assert metadata.annotations["grove.io/podcliquescalinggroup-pod-index-offset"] == "1"
    assert metadata.finalizers == ()
    assert metadata.owner_references == (
        OwnerReference(
            "grove.io/v1alpha1",
            "PodCliqueScalingGroup",
            "chat-0-prefill",
            "uid-chat-0-prefill",
            controller=True,
            block_owner_deletion=True,
        ),
    )


def test_startup_parents_never_leave_the_gang():
    parents = {name: each.spec.starts_after for name, each in Built(chat()).cliques.items()}

    base_leaders = ["chat-0-prefill-0-leader", "chat-0-prefill-1-leader"]
    assert parents == {
        "chat-0-frontend": ["chat-0-prefill-0-worker", "chat-0-prefill-1-worker"],
        "chat-0-prefill-0-leader": [],
        "chat-0-prefill-0-worker": base_leaders,
        "chat-0-prefill-1-leader": [],
        "chat-0-prefill-1-worker": base_leaders,
        "chat-0-prefill-2-leader": [],
        "chat-0-prefill-2-worker": ["chat-0-prefill-2-leader"],
    }


def test_in_order_each_clique_follows_the_one_before_unless_that_is_in_another_gang():
    groups = [group("g", "c", replicas=2)]
    built = Built(pcs(*map(clique, "abc"), groups=groups, cliqueStartupType=IN_ORDER))

    assert [each.spec.starts_after for each in built.cliques.values()] == [
        [],
        ["app-0-a"],
        ["app-0-b"],
        [],
    ]


def test_a_name_that_ends_like_another_gets_its_own_template():
    built = Built(pcs(clique("worker"), clique("gpu-worker", podSpec=pod_spec("gpu:1"))))

    gpu_worker = built.cliques["app-0-gpu-worker"]
    assert gpu_worker.spec.pod_spec["containers"][0]["image"] == "gpu:1"
    hashes = built.resolved.revision.pod_template_hashes
    assert gpu_worker.metadata.labels[labels.TEMPLATE_HASH] == hashes["gpu-worker"]


def test_the_service_is_headless_and_selects_its_replica():
    assert Built(chat()).services["chat-0"].spec == {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": labels.of_set("chat") | {labels.SET_REPLICA: "0", labels.PUBLISHED: "true"},
    }


def test_a_templates_labels_cannot_move_a_clique():
    hostile = {labels.GANG: "other", labels.BASE_GANG: "other", labels.GROUP: "other", "mine": "1"}

    on_clique = Built(pcs(clique("w", labels=hostile))).cliques["app-0-w"].metadata.labels

    assert {key: on_clique.get(key) for key in hostile} == {
        labels.GANG: "app-0",
        labels.BASE_GANG: None,
        labels.GROUP: None,
        "mine": "1",
    }


def test_what_was_just_built_needs_no_write():
    built = Built(chat())
    members = [each for name, each in built.cliques.items() if "prefill-2" in name]

    assert writes_for(chat(), built.live()) == []
    prefill = built.groups["chat-0-prefill"]
    assert list(member_writes(built.resolved, prefill, 2, members, lambda: None)) == []


def test_a_replica_beyond_the_size_loses_everything():
    writes = writes_for(chat(replicas=0), Built(chat()).live())

    assert all(isinstance(write, Delete) for write in writes)
    assert [w.kind for w in writes] == [kinds.SERVICE, kinds.HPA, kinds.CLIQUE, kinds.GROUP]


def test_a_key_that_left_the_template_goes_and_a_foreign_one_stays():
    built = Built(pcs(clique("w", labels={"old": "1"})))
    live = built.cliques["app-0-w"]
    live = changed(live, labels=live.metadata.labels | {"foreign": "1"})

    (write,) = writes_for(pcs(clique("w")), built.live(cliques=[live]))

    assert write.patch["metadata"]["labels"].keys() == {
        "old",
        labels.TEMPLATE_HASH,
        labels.ROUTING_REVISION,
    }
    assert write.patch["metadata"]["labels"]["old"] is None


@pytest.mark.parametrize(
    ("recorded", "autoscaled", "patched_size", "patched_record"),
    [
        ("3", False, None, None),
        ("2", False, 3, "3"),
        ("2", True, None, "3"),
        (None, False, None, "3"),
    ],
    ids=["unchanged", "changed", "changed but autoscaled", "never recorded"],
)
def test_template_replicas_apply_once(recorded, autoscaled, patched_size, patched_record):
    scaling = {"autoScalingConfig": {"maxReplicas": 9}} if autoscaled else {}
    manifest = pcs(clique("w", 3, **scaling))
    built = Built(manifest)
    record = {labels.TEMPLATE_REPLICAS: recorded} if recorded else {}
    live = changed(built.cliques["app-0-w"], spec={"replicas": 7}, annotations=record)

    (patch,) = [w.patch for w in writes_for(manifest, built.live(cliques=[live]))] or [{}]

    assert patch.get("spec", {}).get("replicas") == patched_size
    assert (
        patch.get("metadata", {}).get("annotations", {}).get(labels.TEMPLATE_REPLICAS)
        == patched_record
    )


def controlled_by(name, uid):
    return {"owner_references": (OwnerReference("v", "PodCliqueSet", name, uid, controller=True),)}


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"deletion_timestamp": NOW, "labels": {}}, []),
        (controlled_by("app", "predecessor"), [Delete]),
        (controlled_by("app", "predecessor") | {"deletion_timestamp": NOW}, []),
        (controlled_by("other", "other"), [Create]),
        ({"owner_references": ()}, [Update]),
    ],
    ids=["terminating", "a predecessor's", "leaving", "foreign", "orphan"],
)
def test_only_our_own_and_orphans_are_repaired(metadata, expected):
    built = Built(pcs(clique("w")))
    live = built.live(cliques=[changed(built.cliques["app-0-w"], **metadata)])

    assert [type(write) for write in writes_for(pcs(clique("w")), live)] == expected


def test_a_predecessors_child_goes_only_as_it_was_seen_and_if_its_heir_is_alive():
    built = Built(pcs(clique("w")))
    left = changed(built.cliques["app-0-w"], **controlled_by("app", "predecessor"))

    (write,) = replica_writes(built.resolved, 0, built.live(cliques=[left]))

    assert write == Delete(kinds.CLIQUE, left.metadata, True, built.resolved.owner)


def test_an_edited_index_label_does_not_condemn_a_clique():
    built = Built(pcs(clique("w")))

    assert list(replica_writes(built.resolved, 7, built.live())) == []


def test_what_another_owner_controls_is_never_deleted():
    built = Built(pcs(clique("w")))
    foreign = changed(built.cliques["app-0-w"], **controlled_by("app", "successor"))

    assert (
        writes_for(pcs(clique("w"), replicas=0), built.live(cliques=[foreign], services=[])) == []
    )


@pytest.mark.parametrize(
    ("finalizers", "deleted", "result"),
    [
        (("other",), None, [["other", "ours"]]),
        (("ours",), None, []),
        (("ours", "other"), NOW, [["other"]]),
        (("other",), NOW, []),
    ],
)
def test_our_finalizer_is_held_exactly_while_the_object_lives(finalizers, deleted, result):
    obj = Built(chat()).groups["chat-0-prefill"]
    owner = Owner(
        kinds.GROUP, changed(obj, finalizers=finalizers, deletion_timestamp=deleted).metadata
    )

    assert [w.patch["metadata"]["finalizers"] for w in finalizer_writes(owner, "ours")] == result


def test_a_merge_patch_holds_only_the_difference():
    old = {"same": 1, "gone": 1, "nested": {"same": 1, "list": [1]}, "scalar": 1}
    new = {"same": 1, "nested": {"same": 1, "list": [1, 2]}, "scalar": {"now": 0}}

    assert merge_patch(old, new) == {"gone": None, "nested": {"list": [1, 2]}, "scalar": {"now": 0}}
