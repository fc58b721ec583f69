"""Keys and values of the labels, annotations, finalizers and gate that Grove writes."""

from collections.abc import Mapping

MANAGED_BY = "app.kubernetes.io/managed-by"
PART_OF = "app.kubernetes.io/part-of"
COMPONENT = "app.kubernetes.io/component"
NAME = "app.kubernetes.io/name"
SET_REPLICA = "grove.io/podcliqueset-replica-index"
GROUP = "grove.io/podcliquescalinggroup"
GROUP_REPLICA = "grove.io/podcliquescalinggroup-replica-index"
GROUP_POD_INDEX = "grove.io/podcliquescalinggroup-pod-index"
CLIQUE = "grove.io/podclique"
POD_INDEX = "grove.io/podclique-pod-index"
GANG = "grove.io/podgang"
BASE_GANG = "grove.io/base-podgang"
WHOLE_GANG = "grove.io/split-podgang"
TEMPLATE_HASH = "grove.io/pod-template-hash"
SCHEDULER = "grove.io/scheduler-name"
REPRESENTS_SET_REPLICA = "grove.io/represents-set-replica"
REPRESENTS_GROUP_REPLICA = "grove.io/represents-group-replica"
PUBLISHED = "grove.io/published"
SERVING = "grove.io/serving"
SURGE = "grove.io/surge"
ROUTING_REVISION = "grove.io/routing-revision"
CLAIM_TEMPLATE = "grove.io/volume-claim-template"

PLACING = frozenset(
    {
        GROUP,
        GROUP_REPLICA,
        GROUP_POD_INDEX,
        BASE_GANG,
        CLIQUE,
        POD_INDEX,
        REPRESENTS_SET_REPLICA,
        REPRESENTS_GROUP_REPLICA,
        PUBLISHED,
        SERVING,
        SURGE,
    }
)
"""Labels whose mere presence tells an object's place or state, so no template supplies them."""

LOCATING = PLACING | {MANAGED_BY, PART_OF, SET_REPLICA, GANG}
"""All labels by which Grove finds an object."""

OPERATOR = "grove-operator"
MANAGED = {MANAGED_BY: OPERATOR}
REVISION_COMPONENT = "pcs-revision"

# Annotations.
POD_INDEX_OFFSET = "grove.io/podcliquescalinggroup-pod-index-offset"
TEMPLATE_REPLICAS = "grove.io/template-replicas"
INHERITED_LABELS = "grove.io/inherited-labels"
INHERITED_ANNOTATIONS = "grove.io/inherited-annotations"
BEHAVIOR = "grove.io/behavior"
FAILURE_STREAK = "grove.io/failure-streak"
INDICES = "grove.io/replica-indices"
SURGE_RECORD = "grove.io/surge-record"
DISRUPTIONS = "grove.io/disruptions"
AVOIDED_NODES = "grove.io/avoided-nodes"
LAYOUT = "grove.io/layout"
BASE_REPLICAS = "grove.io/base-replicas"
TRIAL = "grove.io/trial"
SCHEDULING_FIELDS = "grove.io/scheduling-fields"
CHOSEN_FIELDS = "grove.io/chosen-fields"
FORMATION = "grove.io/formation"
STARTUP = "grove.io/startup"
INCARNATION = "grove.io/incarnation"
UPDATE_INCARNATION = "grove.io/update-incarnation"
LAST_RECOVERY = "grove.io/last-recovery"
LAST_MOVE = "grove.io/last-move"
ROSTER = "grove.io/roster"
PLACEMENT = "grove.io/placement"
HELD = "grove.io/held-until-it-fits"
NARROWING = "grove.io/narrowing"
QUEUE = "grove.io/queue"
UNPINNED = "grove.io/ignored-assignment"
FIRST_COMPONENT = "grove.io/first-component"
HELD_REPLICAS = "grove.io/held-replicas"
SETTLED = "grove.io/settled-generation-hash"
LAST_GOOD = "grove.io/last-good"
ACCEPTED = "grove.io/accepted"
PAUSED = "grove.io/paused"
MOVE = "grove.io/move"
RESTARTED_AT = "grove.io/restarted-at"
UNPROTECTED = "grove.io/disable-managed-resource-protection"
ALLOW_LEVEL_REMOVAL = "grove.io/allow-level-removal"
TOPOLOGY_NAME = "grove.io/topology-name"
MNNVL_GROUP = "grove.io/mnnvl-group"
MNNVL_SCOPE = "grove.io/mnnvl-scope"
DELETE_WHEN_SCALED = "grove.io/delete-when-scaled"
DELETE_WITH_SET = "grove.io/delete-with-set"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

FIXED = (MNNVL_GROUP, MNNVL_SCOPE)
"""Annotations of a set that count as part of its template, and are stored in its revisions."""

RECORDS = frozenset(
    {LAST_RECOVERY, LAST_MOVE, ROSTER, HELD_REPLICAS, INDICES, SURGE_RECORD, DISRUPTIONS, HELD}
)
"""Bookkeeping that is no part of an object's desired state, and is left as it is."""

BOOKKEEPING = frozenset(
    {
        *RECORDS,
        STARTUP,
        INCARNATION,
        UPDATE_INCARNATION,
        POD_INDEX_OFFSET,
        TEMPLATE_REPLICAS,
        INHERITED_LABELS,
        INHERITED_ANNOTATIONS,
        BEHAVIOR,
        FAILURE_STREAK,
        SCHEDULING_FIELDS,
        CHOSEN_FIELDS,
        FORMATION,
        PLACEMENT,
        NARROWING,
        QUEUE,
        FIRST_COMPONENT,
        LAYOUT,
        BASE_REPLICAS,
        AVOIDED_NODES,
        TOPOLOGY_NAME,
    }
)
"""Annotations that describe the object they are on, and are never passed down."""

SET_FINALIZER = "grove.io/podcliqueset.grove.io"
CLAIMS_FINALIZER = "grove.io/volume-claims"
# Go Grove puts these two on every object. They guard nothing, and are removed.
GROUP_FINALIZER = "grove.io/podcliquescalinggroup.grove.io"
CLIQUE_FINALIZER = "grove.io/podclique.grove.io"

GATE = "grove.io/podgang-pending-creation"
MNNVL_CLAIM = "mnnvl-claim"


def of_set(set_name: str) -> dict[str, str]:
    """The labels on everything that is generated from a set."""
    return {**MANAGED, PART_OF: set_name}


def selector(labels: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())


def parse_index(text: str | None) -> int | None:
    """Parse a decimal index, or return None: anyone can edit a label."""
    if text and len(text) <= 10 and text.isascii() and text.isdigit():
        return int(text)
    return None
