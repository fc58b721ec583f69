"""`grove validate`."""

import difflib
import sys
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from grove.api import kinds
from grove.api.config import OperatorConfiguration
from grove.api.crds import DEFINITIONS
from grove.api.kinds import Kind
from grove.api.podcliqueset import PodCliqueSet
from grove.api.text import printable
from grove.cli import CommandError
from grove.cli.config import EVERY_FEATURE, load_config, load_environment
from grove.cli.manifests import Node, Remark, objects_in, read_all
from grove.offline import validation
from grove.plan.environment import Environment
from grove.plan.facts import Facts
from grove.plan.intent import Intent
from grove.plan.problems import Problem
from grove.plan.status.conditions import count

_VERSIONS = {
    each.kind.kind: [f"{each.kind.group}/{version}" for version in each.versions]
    for each in DEFINITIONS
}
_GROVE_KINDS = [each.kind.kind for each in DEFINITIONS if each.kind.group == kinds.SET.group]


Found = list[tuple[str, Node | Remark]]
"""Each with the name of its file."""


class Finding(NamedTuple):
    file: str
    line: int
    level: str
    text: str

    def __str__(self) -> str:
        return printable(f"{self.file}:{self.line}: {self.level}: {self.text}")


@dataclass
class Report:
    environment: Environment
    """With the bindings that the files hold."""
    findings: list[Finding] = field(default_factory=list)
    admitted: list[tuple[PodCliqueSet, Intent]] = field(default_factory=list)

    def raise_if_refused(self) -> None:
        if errors := sum(finding.level == "error" for finding in self.findings):
            raise CommandError(f"found {count(errors, 'error')}")
        if not (self.admitted or self.environment.facts.bindings):
            raise CommandError(f"found no {kinds.SET.kind}")


def run_validate(files: list[Path], config_file: Path | None) -> None:
    report = examine(files, offline_environment(config_file))
    for finding in report.findings:
        print(finding)
    sys.stdout.flush()
    report.raise_if_refused()
    found: dict[Kind, Sized] = {
        kinds.SET: report.admitted,
        kinds.BINDING: report.environment.facts.bindings,
    }
    counts = (count(len(each), kind.kind) for kind, each in found.items() if each)
    print(
        f"{' and '.join(counts)} valid. "
        "Not checked without a cluster: the values in pod specs, and changes to stored sets."
    )


def offline_environment(config_file: Path | None, built_in: Iterable[Kind] = ()) -> Environment:
    """With no configuration to say otherwise, features that need a switch are taken to be on."""
    config = (
        load_config(config_file)[0]
        if config_file
        else OperatorConfiguration.model_validate(EVERY_FEATURE)
    )
    return environment_for(config, built_in)


def environment_for(config: OperatorConfiguration, built_in: Iterable[Kind] = ()) -> Environment:
    """The CRDs of every scheduler are taken to be installed."""
    environment = load_environment(config)
    written = (kind for each in environment.schedulers.backends.values() for kind in each.writes)
    served = {*(kind for kind in written if not kind.built_in), *built_in}
    served |= {feature.kind for feature in environment.features}
    return replace(environment, facts=Facts(served=frozenset(served), offline=True))


def examine(files: list[Path], environment: Environment) -> Report:
    """The sets may refer to bindings in any of the files."""
    found = read_objects(files)
    report = Report(with_bindings_in(found, environment))
    for name, each in found:
        report.findings += (remarks := list(remarks_on(name, each)))
        if isinstance(each, Node) and not remarks:
            report.findings += located(name, each, _judge(each, report))
    return report


def read_objects(files: list[Path]) -> Found:
    return [(name, each) for name, content in read_all(files) for each in objects_in(content)]


def with_bindings_in(found: Found, environment: Environment) -> Environment:
    bindings = dict(environment.facts.bindings)
    for _, each in found:
        if isinstance(each, Node) and _is_binding(each):
            bindings |= validation.judge_binding(each.value, environment)[1]
    return replace(environment, facts=replace(environment.facts, bindings=bindings))


def remarks_on(file: str, found: Node | Remark) -> Iterator[Finding]:
    """What keeps it from being judged at all."""
    for line, message, fatal in [found] if isinstance(found, Remark) else _type_remarks(found):
        yield Finding(file, line, "error" if fatal else "warning", message)


def located(file: str, node: Node, problems: Iterable[Problem]) -> list[Finding]:
    return sorted((_finding(file, node, each) for each in problems), key=lambda each: each.line)


def _judge(node: Node, report: Report) -> list[Problem]:
    if not is_set(node):
        return (
            validation.judge_binding(node.value, report.environment)[0] if _is_binding(node) else []
        )
    problems, admitted = validation.judge(node.value, report.environment)
    report.admitted += filter(None, [admitted])
    return problems


def _is_binding(node: Node) -> bool:
    kind = kinds.BINDING.kind
    return bool(node.value["kind"] == kind and node.value["apiVersion"] in _VERSIONS[kind])


def is_set(node: Node) -> bool:
    return bool(node.value["kind"] == kinds.SET.kind)


def _type_remarks(node: Node) -> Iterator[Remark]:
    """Other kinds are none of our business, but a mistyped set must not pass for one."""
    api_version, kind = node.value["apiVersion"], node.value["kind"]
    ours = api_version.partition("/")[0] == kinds.SET.group
    if kind not in _VERSIONS and (ours or kind.lower() == kinds.SET.kind.lower()):
        (guess,) = difflib.get_close_matches(kind[:100], _GROVE_KINDS, n=1, cutoff=0)
        yield Remark(node.line_of("kind"), f"there is no kind {kind!r}; did you mean {guess}?")
    elif (ours or is_set(node)) and api_version not in _VERSIONS[kind]:
        message = f"{api_version!r} has no {kind}; use {' or '.join(_VERSIONS[kind])}"
        yield Remark(node.line_of("apiVersion"), message)


def _finding(file: str, node: Node, problem: Problem) -> Finding:
    level = "error" if problem.fatal else "note" if problem.external else "warning"
    return Finding(file, node.line_of(problem.path), level, str(problem))
