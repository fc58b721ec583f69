"""`grove render`."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import orjson

from grove.api.base import Manifest
from grove.api.kinds import Kind
from grove.backends.workload.api import COMPOSITE, KINDS
from grove.cli import CommandError
from grove.cli.kubectl_yaml import write_yaml
from grove.cli.validate import Report, validate_files
from grove.offline.render import render

_SCHEDULING = sorted({"v1", *(kind.version for kind in KINDS)})
_API_VERSION = re.compile(r"(?:[-a-z0-9.]+/)?v[0-9]\w*(?:/[A-Z]\w*)?")


def run_render(
    files: list[Path], config_file: Path | None, api_versions: list[str], *, as_json: bool
) -> None:
    report = validate_files(files, config_file, _workload_kinds(api_versions))
    for finding in report.findings:
        print(finding, file=sys.stderr)
    report.raise_if_refused()

    try:
        _print(_objects(report), as_json=as_json)
    except BrokenPipeError:
        raise  # Typer ends quietly, as befits `| head`.
    except OSError as error:
        raise CommandError(f"cannot write the output: {error.strerror}") from None


def _print(objects: Iterator[Manifest], *, as_json: bool) -> None:
    out = sys.stdout.buffer
    if as_json:
        listing = {"apiVersion": "v1", "kind": "List", "items": list(objects)}
        out.write(orjson.dumps(listing, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))
    else:
        write_yaml(objects, out)


def _workload_kinds(api_versions: list[str]) -> list[Kind]:
    """As for Helm, an entry may end in a kind, and several may be joined by commas."""
    entries = {entry for value in api_versions for entry in re.split(r"[,\s]+", value) if entry}
    for entry in sorted(entries):
        if not _API_VERSION.fullmatch(entry):
            raise CommandError(f"--api-versions: {entry!r} is not of the form GROUP/VERSION")
        group, _, version = entry.partition("/")
        if group == COMPOSITE.group and version.partition("/")[0] not in _SCHEDULING:
            raise CommandError(f"--api-versions: {group} has only {', '.join(_SCHEDULING)}")
    return [k for k in KINDS if entries & {k.api_version, f"{k.api_version}/{k.kind}"}]


def _objects(report: Report) -> Iterator[Manifest]:
    return (obj for admitted in report.admitted for obj in render(*admitted, report.environment))
