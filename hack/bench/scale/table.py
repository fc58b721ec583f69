"""The figures of all runs, against their targets."""

import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hack.bench.scale.runs import Endurance, Run
from hack.bench.scale.waits import Span, Wait
from hack.bench.stage import CONTENDER

GROVE, FLOOR, DEPLOYMENTS = "Grove", "Floor", "Deployments"
TIMES = "\N{MULTIPLICATION SIGN}"
_FLAT = 1.05
_WAIT_PARTS = ("Until Grove's first request", "Serving its requests", "Between them", "Afterwards")


@dataclass
class Heat:
    """The runs of one shape at one size, by contender."""

    shape: str
    pods: int
    replicas: int
    runs: dict[str, list[Run]] = field(default_factory=dict)

    def median(self, contender: str, figure: Callable[[Run], float]) -> float:
        return statistics.median(map(figure, self.runs[contender]))

    def seconds(self, contender: str, lap: str) -> float:
        return self.median(contender, lambda run: getattr(run, lap).seconds)

    def cpu(self, contender: str, program: str = CONTENDER) -> float:
        return self.median(contender, lambda run: run.up.cpu_per_pod(self.pods, program))

    def writes(self, contender: str) -> float:
        return self.median(contender, lambda run: run.up.writes.total()) / self.replicas


class Row(NamedTuple):
    figure: str
    target: str
    measured: str
    met: bool | None


def targets(heats: list[Heat]) -> list[Row]:
    """`heats` are those of one shape, by rising size."""
    rows = [row for heat in heats for row in _of_one_size(heat)]
    small, large = heats[0], heats[-1]
    if large is not small:
        rows += _growth(small, large)
    if endurance := large.runs[GROVE][0].endurance:
        rows += _endurance(endurance, large.pods)
    return rows


def _of_one_size(heat: Heat) -> Iterator[Row]:
    size = f"{heat.pods:,} pods"
    for title, lap in (("Apply to all Ready", "up"), ("Scale to zero", "down")):
        ratio = heat.seconds(GROVE, lap) / heat.seconds(FLOOR, lap)
        yield Row(f"{title}, {size}", f"≤ 1.3 {TIMES} floor", f"{ratio:.2f} {TIMES}", ratio <= 1.3)
    writes, limited = heat.writes(GROVE), heat.shape == "pairs"
    measured = f"{writes:.1f} (floor {heat.writes(FLOOR):.1f})"
    met = writes <= 13 if limited else None
    yield Row(f"Writes per replica, {size}", "≤ 13 for pairs", measured, met)
    measured = f"{heat.cpu(GROVE):.1f} ms (floor {heat.cpu(FLOOR):.1f})"
    yield Row(f"CPU per pod, {size}", "≤ 6 ms", measured, heat.cpu(GROVE) <= 6)


def _growth(small: Heat, large: Heat) -> Iterator[Row]:
    for title, per_pod in (
        ("time", lambda heat, who: heat.seconds(who, "up") / heat.pods),
        ("CPU", Heat.cpu),
    ):
        grove, floor = (per_pod(large, who) / per_pod(small, who) for who in (GROVE, FLOOR))
        yield Row(
            f"Growth of {title} per pod",
            f"≤ 1.3 {TIMES} floor's",
            f"{grove / floor:.2f} {TIMES} ({grove:.2f} against {floor:.2f})",
            grove / floor <= 1.3,
        )


def _endurance(figures: Endurance, pods: int) -> Iterator[Row]:
    ready, first, *_, last = figures.memory
    yield Row(
        f"Resident memory, {pods:,} pods",
        "≤ 250 MiB",
        f"{ready:.0f} MiB; {figures.peak_memory:.0f} at its peak",
        figures.peak_memory <= 250,
    )
    yield Row(
        "Memory after the first and the tenth round of churn",
        "within 5%",
        f"{first:.0f} and {last:.0f} MiB",
        last <= first * _FLAT,
    )
    writes = figures.writes_at_rest, figures.writes_after_restart
    yield Row(
        "Writes at rest, and after a restart", "none", "{} and {}".format(*writes), not any(writes)
    )
    core = figures.core_at_rest
    yield Row("CPU at rest", "< 1% of a core", f"{core:.2%}", core < 0.01)
    yield Row("From a restart to running controllers", "", f"{figures.restart_seconds:.1f} s", None)
    probed = figures.probed
    yield _latency("Replacing a pod during creation", probed.replacements, 1000)
    yield _latency("Admission during creation", probed.admissions, 250)
    yield _latency("A request with no webhook, meanwhile", probed.plain_requests)
    failed, gap = probed.failed_admissions, probed.longest_unrenewed
    yield Row("Failed admissions", "none", str(failed), not failed)
    yield Row("Longest time with no renewal of the Lease", "< 10 s", f"{gap:.1f} s", gap < 10)


def _latency(title: str, probes: list[Span], limit: int | None = None) -> Row:
    ordered = sorted(each.seconds * 1000 for each in probes)
    median, p99 = (ordered[math.ceil(len(ordered) * share) - 1] for share in (0.5, 0.99))
    measured = f"{p99:.0f} ms (median {median:.0f}, of {len(ordered)})"
    if limit is None:
        return Row(f"{title}, p99", "", measured, None)
    return Row(f"{title}, p99", f"≤ {limit:,} ms", measured, p99 <= limit)


def _mean_waits(waits: dict[str, list[Wait]]) -> Iterator[tuple[str, ...]]:
    for title, all_waits in waits.items():
        slowest = sorted(all_waits, key=sum)[-math.ceil(len(all_waits) / 20) :]
        for which, chosen in (("all", all_waits), ("slowest 5%", slowest)):
            means = (statistics.mean(part) * 1000 for part in zip(*chosen, strict=True))
            yield f"{title}, {which}", *(f"{mean:.0f}" for mean in means)


def summary(run: Run, pods: int) -> str:
    """Shown at once, so that an hour's figures outlive the failure of a later run."""
    lines = [f"up in {run.up.seconds:.1f} s, down in {run.down.seconds:.1f} s"]
    for title, lap in (("up", run.up), ("down", run.down)):
        cpu = ", ".join(f"{name} {lap.cpu_per_pod(pods, name):.1f}" for name in sorted(lap.cpu))
        lines.append(f"{title}, ms of CPU a pod: {cpu}")
        if writes := ", ".join(f"{count} {what}" for what, count in lap.writes.most_common()):
            lines.append(f"{title}, {lap.writes.total()} writes: {writes}")
    if run.endurance:
        lines += [f"{row.figure}: {row.measured}" for row in _endurance(run.endurance, pods)]
        lines += [
            f"{title}: {' + '.join(ms)} ms" for title, *ms in _mean_waits(run.endurance.waits)
        ]
    return "\n  ".join(lines)


def render(heats: list[Heat], rows: dict[str, list[Row]]) -> str:
    """`rows` are by shape."""

    def verdict(row: Row) -> str:
        return f"**{row.measured}, missed**" if row.met is False else row.measured

    against = [(*each[0][:2], *map(verdict, each)) for each in zip(*rows.values(), strict=True)]
    contenders = list(heats[0].runs)
    times = [
        (
            f"{heat.shape}, {heat.pods:,} pods",
            *(f"{heat.seconds(c, 'up'):.1f} / {heat.seconds(c, 'down'):.1f}" for c in contenders),
        )
        for heat in heats
    ]
    programs = sorted(heats[0].runs[GROVE][0].up.cpu)
    split = [
        (f"{heat.shape}, {heat.pods:,} pods", who, *(f"{heat.cpu(who, p):.1f}" for p in programs))
        for heat in heats
        for who in (GROVE, FLOOR)
    ]
    waits = [
        (heat.shape, *row)
        for heat in heats
        if (endurance := heat.runs[GROVE][0].endurance)
        for row in _mean_waits(endurance.waits)
    ]
    return "\n\n".join(
        _markdown(*table)
        for table in (
            (("Figure", "Target", *rows), against),
            (("Seconds to all Ready / to zero", *contenders), times),
            (("CPU per pod, ms", "Contender", *programs), split),
            (("Mean wait, ms", "Probes", *_WAIT_PARTS), waits),
        )
    )


def _markdown(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
