"""Generated sets."""

from hypothesis import strategies as st

from tests.support.manifests import clique, group

# Chosen so that generated names can collide.
NAMES = ["a", "b", "g", "g-0", "g-1", "g-0-a", "h", "h-0"]


@st.composite
def components(draw, constraints):
    """Cliques and groups. Not every draw is valid."""

    def constrained(component):
        constraint = draw(constraints)
        return component | ({"topologyConstraint": constraint} if constraint else {})

    cliques = []
    for name in draw(st.lists(st.sampled_from(NAMES), min_size=1, max_size=5, unique=True)):
        replicas = draw(st.integers(0, 3))
        minimum = draw(st.integers(1, replicas or 2))
        cliques.append(constrained(clique(name, replicas, minAvailable=minimum)))
    homes = {each["name"]: draw(st.sampled_from([None, "g", "h"])) for each in cliques}
    groups = []
    for name in sorted(set(filter(None, homes.values()))):
        replicas = draw(st.integers(0, 3))
        members = [member for member, home in homes.items() if home == name]
        minimum = draw(st.integers(1, replicas or 2))
        groups.append(constrained(group(name, *members, replicas=replicas, minAvailable=minimum)))
    return cliques, groups
