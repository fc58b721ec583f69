"""Defaulting removes each `packDomain` that it has turned into `pack.required`."""

from grove.api.podcliqueset import PodCliqueSet
from grove.webhooks.admission.edits import _replaced_pack_domains
from tests.support.manifests import clique, group, pcs


def test_each_removal_points_at_the_field_that_its_warning_names():
    old = {"topologyConstraint": {"packDomain": "rack"}}
    manifest = pcs(clique("a"), clique("b") | old, groups=[group("g", "b") | old], **old)
    template = PodCliqueSet.model_validate(manifest).spec.template

    replaced = _replaced_pack_domains(template, is_new=True)

    assert {pointer: warning.path for pointer, warning in replaced.items()} == {
        f"/spec/template{pointer}/topologyConstraint/packDomain": (
            f"spec.template{path}.topologyConstraint.packDomain"
        )
        for pointer, path in [
            ("", ""),
            ("/podCliqueScalingGroups/0", ".podCliqueScalingGroups[0]"),
            ("/cliques/1", ".cliques[1]"),
        ]
    }
