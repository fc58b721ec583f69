"""Divides a gang into the parts that are placed independently after its first placement."""

from grove.plan.model.gang import GangMember, SubGang


def units_of(subgang: SubGang) -> dict[str, list[GangMember]]:
    """The members of each group replica, and each standalone clique, by a name without dots."""
    units: dict[str, list[GangMember]] = {}
    for member in subgang.members:
        group, index = member.location.group, member.location.group_replica
        name = f"{group.name}-{index}" if group else member.template.name
        units.setdefault(name, []).append(member)
    return units
