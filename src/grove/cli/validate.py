"""`grove validate`."""

import difflib
import sys
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from grove.api import kinds
from grove.api.crds import DEFINITIONS
from grove.api.kinds import Kind
from grove.api.podcliqueset import PodCliqueSet
from grove.api.scalars import printable
from grove.cli import CommandError
from grove.cli.config import (
    assumptions,
    offline_environment,
    with_bindings,
)
from grove.cli.manifests import FileProblem, Node, objects_in, read_all
from grove.offline import validation
from grove.offline.validation import OfflineResult
from grove.plan.core.conditions import count
from grove.plan.core.fields import FieldError
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Environment

_VERSIONS = {
    crd.kind.kind: [f"{crd.kind.group}/{version}" for version in crd.versions]
    for crd in DEFINITIONS
}
_GROVE_KINDS = [crd.kind.kind for crd in DEFINITIONS if crd.kind.group == kinds.SET.group]


Found = list[tuple[str, Node | FileProblem]]
"""Objects and problems of the text, each with the name of its file."""


class Finding(NamedTuple):
    """A problem at a line of a file."""

    file: str
    line: int
    level: str
    text: str

    def __str__(self) -> str:
        return printable(f"{self.file}:{self.line}: {self.level}: {self.text}")


@dataclass
class Report:
    environment: Environment
    """Includes the bindings that the files hold."""
    findings: list[Finding] = field(default_factory=list)
    admitted: list[tuple[PodCliqueSet, AcceptedTemplate]] = field(default_factory=list)

    def raise_if_refused(self) -> None:
        if errors := sum(finding.level == "error" for finding in self.findings):
            raise CommandError(f"found {count(errors, 'error')}")
        if not (self.admitted or self.environment.cluster_info.bindings):
            raise CommandError(f"found no {kinds.SET.kind}")


def run_validate(files: list[Path], config_file: Path | None) -> None:
    report = validate_files(files, config_file)
    for finding in report.findings:
        print(finding)
    sys.stdout.flush()
    report.raise_if_refused()
    found: dict[Kind, Sized] = {
        kinds.SET: report.admitted,
        kinds.BINDING: report.environment.cluster_info.bindings,
    }
    counts = (count(len(objects), kind.kind) for kind, objects in found.items() if objects)
    print(
        f"{' and '.join(counts)} valid. "
        "Not checked without a cluster: the values in pod specs, and changes to stored sets."
    )


def validate_files(
    files: list[Path], config_file: Path | None, built_in: Iterable[Kind] = ()
) -> Report:
    """Validates every object in the files. A set may refer to a binding in any of them."""
    environment, found = offline_environment(config_file, built_in), read_objects(files)
    report = Report(with_bindings_in(found, environment))
    for name, item in found:
        report.findings += (problems := list(file_problems(name, item)))
        if isinstance(item, Node) and not problems:
            errors, admitted, problems_in = _validate_object(item, report.environment)
            if config_file is None:
                errors += assumptions(problems_in, report.environment, errors)
            report.findings += located(name, item, errors)
            report.admitted += filter(None, [admitted])
    return report


def read_objects(files: list[Path]) -> Found:
    return [(name, item) for name, content in read_all(files) for item in objects_in(content)]


def with_bindings_in(found: Found, environment: Environment) -> Environment:
    bindings = dict(environment.cluster_info.bindings)
    for _, item in found:
        if isinstance(item, Node) and _is_binding(item):
            bindings |= validation.validate_binding(item.value, environment)[1]
    return with_bindings(environment, bindings)


def file_problems(file: str, found: Node | FileProblem) -> Iterator[Finding]:
    """Yields the problems with a file's text, or with an object's apiVersion and kind."""
    problems = [found] if isinstance(found, FileProblem) else _type_problems(found)
    for line, message, fatal in problems:
        yield Finding(file, line, "error" if fatal else "warning", message)


def located(file: str, node: Node, problems: Iterable[FieldError]) -> list[Finding]:
    """Gives each problem its line, and sorts the problems by line."""
    findings = []
    for problem in problems:
        level = "error" if problem.fatal else "note" if problem.external else "warning"
        findings.append(Finding(file, node.line_of(problem.path), level, str(problem)))
    return sorted(findings, key=lambda finding: finding.line)


def _validate_object(node: Node, environment: Environment) -> OfflineResult:
    if _is_binding(node):
        check = partial(validation.validate_binding, node.value)
        return OfflineResult(check(environment)[0], None, lambda other: check(other)[0])
    return validation.validate_set(node.value, environment) if is_set(node) else OfflineResult([])


def _is_binding(node: Node) -> bool:
    kind = kinds.BINDING.kind
    return bool(node.value["kind"] == kind and node.value["apiVersion"] in _VERSIONS[kind])


def is_set(node: Node) -> bool:
    return bool(node.value["kind"] == kinds.SET.kind)


def _type_problems(node: Node) -> Iterator[FileProblem]:
    """Reports a mistyped apiVersion or kind, so that a set is not skipped as some other kind."""
    api_version, kind = node.value["apiVersion"], node.value["kind"]
    ours = api_version.partition("/")[0] == kinds.SET.group
    if kind not in _VERSIONS and (ours or kind.lower() == kinds.SET.kind.lower()):
        (guess,) = difflib.get_close_matches(kind[:100], _GROVE_KINDS, n=1, cutoff=0)
        yield FileProblem(node.line_of("kind"), f"there is no kind {kind!r}; did you mean {guess}?")
    elif (ours or is_set(node)) and api_version not in _VERSIONS[kind]:
        message = f"{api_version!r} has no {kind}; use {' or '.join(_VERSIONS[kind])}"
        yield FileProblem(node.line_of("apiVersion"), message)
