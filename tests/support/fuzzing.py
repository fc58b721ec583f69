"""Seeded damage to JSON and to text."""

import copy
import os
import random

_EFFORT = int(os.environ.get("GROVE_FUZZ_EFFORT", "1"))
"""`make chaos` raises it."""

_ODD_VALUES = (
    *(None, True, False, 0, -1, 2**31, 2**63, 10**30, 0.5, 1e308),
    *("", " ", "x", "1", "-1", "1h", "A.b/c", "\0", "é\u2028\U0001f600", "x" * 300),
    *([], [None], [[]], ["x"], [{}], {}, {"": None}, {"name": {}}, {"name": ["x"]}),
)


def attempts(count):
    """A generator of its own for each, so that any one can be repeated from its number."""
    return (random.Random(number) for number in range(count * _EFFORT))


def mutated(value, chance):
    """With up to three values replaced, removed, repeated, or copied from elsewhere in it."""
    root = [copy.deepcopy(value)]
    for _ in range(chance.randint(1, 3)):
        places = list(_places(root))
        (holder, key), (source, other) = chance.choice(places), chance.choice(places)
        match chance.randrange(6):
            case 0 if holder is not root:
                del holder[key]
            case 1 if isinstance(holder, list) and holder is not root:
                holder.append(copy.deepcopy(holder[key]))
            case 2:
                holder[key] = copy.deepcopy(source[other])
            case _:
                holder[key] = copy.deepcopy(chance.choice(_ODD_VALUES))
    return root[0]


def _places(holder):
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


def cut_anywhere(data, chance):
    cuts = sorted(chance.randrange(len(data) + 1) for _ in range(chance.randrange(8)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]
