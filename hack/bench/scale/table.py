"""The benchmark's figures as Markdown."""

import math
import statistics
from collections.abc import Iterable, Iterator, Sequence

from hack.bench.scale.endurance import Endurance
from hack.bench.scale.results import Case, percentile
from hack.bench.scale.targets import Verdict
from hack.bench.scale.waits import Wait
from hack.bench.stage import CONTENDER, Lap

_WAIT_PARTS = ("Until Grove's first request", "Serving its requests", "Between them", "Afterwards")


def render(creations: list[Case], rollouts: list[Case], verdicts: list[Verdict]) -> str:
    against = [
        (v.case, v.figure, f"{v.measured:.3g}", f"{v.most:g}", "met" if v.met else "**missed**")
        for v in verdicts
    ]
    tables = (
        _comparison(creations),
        _comparison(rollouts),
        endurance(creations),
        _cpu_by_program(creations),
        _markdown(("Workload", "Target", "Measured", "At most", "Result"), against),
    )
    return "\n\n".join(filter(None, tables))


def summary(lap: Lap, pods: int) -> str:
    cpu = ", ".join(f"{name} {lap.cpu_per_pod(pods, name):.1f}" for name in sorted(lap.cpu))
    writes = ", ".join(f"{count} {what}" for what, count in lap.writes.most_common())
    head = f"{lap.seconds:.1f} s, {lap.peak_memory:.0f} MiB"
    return f"{head}\n  ms of CPU a pod: {cpu}\n  {lap.writes.total()} writes: {writes}"


def endurance(cases: list[Case]) -> str:
    endured = {case.title: case.endurance for case in cases if case.endurance}
    columns = [dict(_endurance(figures)) for figures in endured.values()]
    rows = [(name, *(each[name] for each in columns)) for name in next(iter(columns), ())]
    waits = [(title, *row) for title, each in endured.items() for row in _mean_waits(each.waits)]
    tables = (("Figure", *endured), rows), (("Mean wait, ms", "Probes", *_WAIT_PARTS), waits)
    return "\n\n".join(_markdown(*table) for table in tables).strip()


def _comparison(cases: list[Case]) -> str:
    rows = [
        (
            *(case.title, who, f"{case.seconds(who):.1f}", f"{case.writes(who):,.0f}"),
            *(f"{case.cpu(who):.1f}", f"{case.memory(who):.0f}"),
        )
        for case in cases
        for who in case.laps
    ]
    header = "Workload", "Contender", "Seconds", "Writes", "CPU per pod, ms", "Peak memory, MiB"
    return _markdown(header, rows)


def _cpu_by_program(cases: list[Case]) -> str:
    laps = (lap for case in cases for each in case.laps.values() for lap in each)
    programs = sorted({name for lap in laps for name in lap.cpu}, key=lambda n: (n != CONTENDER, n))
    rows = [
        (case.title, who, *(f"{case.cpu(who, program):.1f}" for program in programs))
        for case in cases
        for who in case.laps
    ]
    return _markdown(("CPU per pod, ms", "Contender", *programs), rows)


def _endurance(figures: Endurance) -> Iterator[tuple[str, str]]:
    probed, memory = figures.probed, figures.churned_memory
    yield "From a leader's SIGTERM to the first repair", _range(figures.failover_seconds)
    yield "From a replica's start until it is ready", _range(figures.start_seconds)
    for name, probes in (
        ("Replacing a pod during creation", probed.replacements),
        ("Admitting a set meanwhile", probed.admissions),
        ("A request with no webhook meanwhile", probed.plain_requests),
    ):
        median, p99 = percentile(probes, 0.5), percentile(probes, 0.99)
        yield f"{name}, median and p99", f"{median:.2f} and {p99:.2f} s, of {len(probes)}"
    yield "Failed admissions", str(probed.failed_admissions)
    yield "Longest time with no renewal of the Lease", f"{probed.longest_unrenewed:.1f} s"
    yield "Peak memory of any replica", f"{figures.peak_memory:.0f} MiB"
    yield "Memory after the first and the last churn", f"{memory[0]:.0f} and {memory[-1]:.0f} MiB"
    yield "CPU at rest", f"{figures.core_at_rest:.1%} of a core"
    writes = figures.writes_at_rest, figures.writes_of_new_leader
    yield "Writes at rest, and by a new leader", "{} and {}".format(*writes)


def _range(seconds: list[float]) -> str:
    return f"{min(seconds):.1f} to {max(seconds):.1f} s"


def _mean_waits(waits: dict[str, list[Wait]]) -> Iterator[tuple[str, ...]]:
    for title, all_waits in waits.items():
        slowest = sorted(all_waits, key=sum)[-math.ceil(len(all_waits) / 20) :]
        for which, chosen in (("all", all_waits), ("slowest 5%", slowest)):
            means = (statistics.mean(part) * 1000 for part in zip(*chosen, strict=True))
            yield f"{title}, {which}", *(f"{mean:.0f}" for mean in means)


def _markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Nothing, for a table without rows."""
    first, *lines = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *lines]) if lines else ""
