"""Finds what admission has changed in an object of ours that Grove needs in order to know it."""

from collections.abc import Collection, Mapping

from grove.api import labels
from grove.api.base import Manifest
from grove.api.core import Pod
from grove.api.meta import ObjectMeta
from grove.runtime import errors


class Unrecognisable(errors.Invalid):
    def __init__(self, what: str) -> None:
        super().__init__(
            422,
            f"an admission webhook or policy changes its {what}, without which Grove would not "
            "recognise it; exempt Grove's objects from that change",
        )


def changed_labels(
    wanted: Mapping[str, str | None], stored: ObjectMeta, keys: Collection[str]
) -> dict[str, str | None]:
    """The wanted values of those among `keys` that have another. None stands for no label."""
    return {k: v for k, v in wanted.items() if k in keys and stored.labels.get(k) != v}


def check_labels(
    wanted: Mapping[str, str | None], stored: ObjectMeta, keys: Collection[str]
) -> None:
    if changed := changed_labels(wanted, stored, keys):
        raise Unrecognisable(f"label {min(changed)}")


def check_pod(manifest: Manifest, pod: Pod) -> None:
    """Raises for changes that would have Grove lose sight of a new pod, or replace it at once."""
    sent, stored = manifest["metadata"], pod.metadata
    check_labels(sent["labels"], stored, (labels.MANAGED_BY, labels.TEMPLATE_HASH))
    if str(pod.index) != sent["labels"][labels.POD_INDEX]:
        raise Unrecognisable("spec.hostname")
    if stored.controller is None or stored.controller.uid != sent["ownerReferences"][0]["uid"]:
        raise Unrecognisable("ownerReferences")
    incarnation = sent["annotations"][labels.INCARNATION]
    if stored.annotations.get(labels.INCARNATION, "0") != incarnation:
        raise Unrecognisable(f"annotation {labels.INCARNATION}")
