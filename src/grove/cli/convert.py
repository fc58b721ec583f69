"""`grove convert`."""

import io
import sys
from collections.abc import Iterator
from pathlib import Path

from grove.api.scalars import printable
from grove.cli import CommandError
from grove.cli.config import offline_environment
from grove.cli.kubectl_yaml import comment_lines, write_yaml
from grove.cli.manifests import FileProblem, Node
from grove.cli.validate import Finding, Found, file_problems, read_objects
from grove.offline.convert import Converted, convert, is_convertible
from grove.plan.core.conditions import count


def run_convert(files: list[Path], config_file: Path | None, *, sets_only: bool) -> None:
    found = read_objects(files)
    objects = [(name, item) for name, item in found if isinstance(item, Node)]
    if not any(is_convertible(node.value) for _, node in objects):
        raise CommandError(printable(_why_nothing(files, found)))
    results = convert([node.value for _, node in objects], offline_environment(config_file))

    findings, out = list[Finding](), io.BytesIO()
    for name, item in found:
        if isinstance(item, FileProblem):
            findings += file_problems(name, item)
            continue
        result = next(results)
        own = sorted(_findings(name, item, result), key=lambda finding: finding.line)
        if sets_only and not is_convertible(item.value):
            findings += (finding for finding in own if finding.level == "error")
            continue
        findings += own
        if item.text and result.manifest == item.value:
            out.write(f"---\n{item.text}".removesuffix("\n").encode() + b"\n")
        elif result.manifest:
            write_yaml([result.manifest], out)
    errors = [finding for finding in findings if finding.level == "error"]
    for finding in errors or findings:  # The others may only follow from an error.
        print(finding, file=sys.stderr)
    if errors:
        raise CommandError(f"found {count(len(errors), 'error')}")
    sys.stdout.buffer.write(out.getvalue())


def _findings(file: str, node: Node, result: Converted) -> Iterator[Finding]:
    for remark in result.remarks:
        yield Finding(file, node.line_of(remark.path), remark.level, str(remark))
    if result.manifest not in (None, node.value) and (lines := comment_lines(node.text)):
        message = f"the new object lacks {count(len(lines), 'line')} of comments from here on"
        yield Finding(file, node.text_line + lines[0], "note", message)


def _why_nothing(files: list[Path], found: Found) -> str:
    where = files[0] if len(files) == 1 and files[0].name != "-" else "the input"
    answer = f"found no LeaderWorkerSet or DisaggregatedSet in {where}"
    for name, item in found:
        if isinstance(item, FileProblem) and item.fatal:
            return f"{answer}; {name}:{item.line}: {item.message}"
    kinds = dict.fromkeys(item.value["kind"] for _, item in found if isinstance(item, Node))
    return f"{answer}, only {', '.join(list(kinds)[:5])}" if kinds else answer
