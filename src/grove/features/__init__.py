"""Optional features that create objects for pods to claim: shared claims and ComputeDomains.

They implement `plan.model.feature.Feature`, and do nothing for a set that does not use them."""

from grove.api.config import OperatorConfiguration
from grove.features.mnnvl import Mnnvl
from grove.features.sharing import ClaimSharing
from grove.plan.model.feature import Feature


def select(config: OperatorConfiguration) -> list[Feature]:
    """The features, in the order of their claims in a pod. A disabled feature still cleans up."""
    return [Mnnvl(enabled=config.network.auto_mnnvl_enabled), ClaimSharing()]
