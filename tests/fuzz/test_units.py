"""Durations and quantities, with the API server's own parsers as the judges."""

from contextlib import suppress
from fractions import Fraction

from grove.api import kinds
from grove.api.scalars import parse_duration, parse_quantity
from grove.runtime import errors
from grove.runtime.client import Request
from tests.support.fuzzing import attempts
from tests.support.manifests import pod_spec

NUMBERS = ["0", "1", "7", "10", "007", "1.5", ".5", "2.", "0.000001", "2562047", "9223372036"]
JUNK = [*".+-eEi_, x", "d", "B", "K", "٣", "\n", "1e3", "0x1"]


def spelt(chance, *parts):
    """One of each part, and now and then some junk."""
    pieces = [chance.choice(part) for part in parts]
    if chance.random() < 0.4:
        pieces.insert(chance.randint(0, len(pieces)), chance.choice(JUNK))
    return "".join(pieces)


def ours(parse, text):
    with suppress(ValueError):
        return parse(text)
    return None


async def test_a_duration_is_what_go_takes_for_one(sandbox):
    async def theirs(text):
        """Every request may name its own timeout, which the server reads before all else."""
        try:
            await sandbox.client.call(Request("GET", "/version", {"timeout": text}))
        except errors.ApiError as error:
            return "invalid timeout" not in str(error)
        except errors.TransportError:
            pass  # It was read, and has run out.
        return True

    units, verdicts = ["ns", "us", "µs", "μs", "ms", "s", "m", "h", ""], set()
    for chance in attempts(200):
        text = spelt(chance, ["", "", "+", "-"], *[NUMBERS, units] * chance.randint(1, 2))

        verdicts.add(verdict := await theirs(text))
        assert (ours(parse_duration, text) is not None) == verdict, text
    assert verdicts == {True, False}


async def test_a_quantity_has_the_value_that_kubernetes_gives_it(ns):
    async def theirs(text):
        spec = pod_spec(volumes=[{"name": "v", "emptyDir": {"sizeLimit": text}}])
        manifest = {"metadata": {"name": "q", "namespace": ns.name}, "template": {"spec": spec}}
        with suppress(errors.Invalid):
            stored = await ns.api(kinds.POD_TEMPLATE).create(manifest, dry_run=True)
            return parse_quantity(stored["template"]["spec"]["volumes"][0]["emptyDir"]["sizeLimit"])
        return None

    suffixes, verdicts = ["", *"numkMGT", "Ki", "Mi", "Gi", "e3", "E-2", "e+0"], set()
    for chance in attempts(200):
        text = spelt(chance, ["", "", "+"], NUMBERS[:-2], suffixes)
        mine, wanted = ours(parse_quantity, text), await theirs(text)

        verdicts.add(wanted is None)
        if wanted is None:
            assert mine is None or mine < 0, text
        elif mine is None:
            assert wanted == 0, text  # Go also reads `e3` and `.` as nothing.
        elif mine < 2**63:
            assert 0 <= wanted - mine <= Fraction(1, 1000), text  # The server rounds up.
    assert verdicts == {True, False}
