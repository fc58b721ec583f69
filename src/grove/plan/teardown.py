"""A deleted set stays until its pods have left the companions that only Grove protects.

The garbage collector would delete those at the same time as the pods. So the set removes its
cliques and groups itself, and lets go once the companions have followed.
"""

from collections.abc import Iterable

from grove.api import labels
from grove.api.meta import Object, ObjectMeta, Owner
from grove.plan.children import owned
from grove.plan.companions import Holder, kind_of
from grove.plan.writes import Delete, Write, finalizer_writes


def is_orphaning(metadata: ObjectMeta) -> bool:
    """As after `kubectl delete --cascade=orphan`."""
    return "orphan" in metadata.finalizers


def teardown(the_set: Owner, protected: Iterable[Object], holders: Iterable[Holder]) -> list[Write]:
    """`protected` are the companions with a finalizer of ours that are labelled for the set."""
    metadata = the_set.metadata
    if is_orphaning(metadata) or not any(
        each.metadata.controlled_by(metadata) for each in protected
    ):
        return finalizer_writes(the_set, labels.SET_FINALIZER)
    # Guarded, since the cache may not show yet that they were orphaned.
    children = owned(metadata, holders).values()
    return [Delete(kind_of(each), each.metadata, if_unchanged=True) for each in children]
