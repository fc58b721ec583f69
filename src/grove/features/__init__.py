"""Optional features that give pods objects of their own. Each is inert in a set that has no use."""

from grove.api.config import OperatorConfiguration
from grove.features.mnnvl import Mnnvl
from grove.features.sharing import ClaimSharing
from grove.plan.model.feature import Feature


def select(config: OperatorConfiguration) -> list[Feature]:
    """In the order of their claims in a pod. One that is switched off still cleans up."""
    return [Mnnvl(enabled=config.network.auto_mnnvl_enabled), ClaimSharing()]
