"""Splits the bytes of a file into objects."""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from grove.cli.manifests.nodes import Node, Parser, Unreadable

_SEPARATOR = re.compile(r"^---[ \t]*(?:#.*)?$\n?", re.MULTILINE)
_CROWDED_SEPARATOR = re.compile(r"^---[ \t]*[^#\s]", re.MULTILINE)
_SPACE = re.compile(r"[ \t\n]*")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"(\s*:)?')


class Remark(NamedTuple):
    """About the file itself, not about an object in it."""

    line: int
    message: str
    fatal: bool = True


def objects_in(content: bytes) -> Iterator[Node | Remark]:
    """A document that cannot be read does not hide the others."""
    try:
        text = _decode(content)
    except Unreadable as error:
        yield Remark(error.line, str(error))
        return
    if (damage := text.find("\N{REPLACEMENT CHARACTER}")) >= 0:
        message = "is not valid UTF-8 here, so a character is lost; save the file as UTF-8"
        yield Remark(text.count("\n", 0, damage) + 1, message, fatal=False)
    if crowded := _CROWDED_SEPARATOR.search(text):
        line = text.count("\n", 0, crowded.start()) + 1
        yield Remark(line, "only a comment may follow `---`; move the rest to the next line")
        return
    for first_line, document in _json_documents(text) or _yaml_documents(text):
        parser = Parser(document, first_line)
        try:
            node = parser.parse()
        except Unreadable as error:
            yield Remark(error.line, str(error))
            continue
        for line, key in parser.repeated_keys:
            yield Remark(line, f"{key!r} is set twice, and only this one counts", fatal=False)
        if node is not None and node.value is not None:
            yield from _unwrapped(node)


def _decode(content: bytes) -> str:
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if utf16 else "utf-8-sig", errors="replace")
    if "\0" in text[:1000]:
        raise Unreadable(1, "is not text, or is UTF-16 with no byte order mark; save it as UTF-8")
    return text.replace("\r\n", "\n")


def _yaml_documents(text: str) -> list[tuple[int, str]]:
    documents, line, start = [], 1, 0
    for separator in _SEPARATOR.finditer(text):
        documents.append((line, text[start : separator.start()]))
        line, start = line + text.count("\n", start, separator.end()), separator.end()
    return [*documents, (line, text[start:])]


def _json_documents(text: str) -> list[tuple[int, str]]:
    """Objects one after another, as jq prints them. Empty if the text is anything else."""
    documents, decoder, line, end = [], json.JSONDecoder(), 1, 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        line += space[0].count("\n")
        if text[start] != "{":
            return []
        try:
            _, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            return []
        documents.append((line, _JSON_STRING.sub(_as_yaml, text[start:end])))
        line += text.count("\n", start, end)
    return documents


def _as_yaml(string: re.Match[str]) -> str:
    """Respell what JSON allows and YAML does not: surrogate pairs, and a line break in `key :`."""
    colon = string[1] or ""
    value = json.loads(string[0].removesuffix(colon))
    value = value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    escaped = "".join(
        c if " " <= c <= "~" and c not in '"\\' else f"\\U{ord(c):08x}" for c in value
    )
    return f'"{escaped}"' + (f": {colon[:-1]}" if colon else "")


def _unwrapped(node: Node, default_type: dict[str, str] | None = None) -> Iterator[Node | Remark]:
    """The items of a list, such as `kubectl get -o yaml` prints, are objects of their own."""
    if not isinstance(node.value, dict):
        yield Remark(node.line, "is not a Kubernetes object, which has an apiVersion and a kind")
        return
    node = replace(node, value=(default_type or {}) | node.value)
    api_version, kind = node.value.get("apiVersion"), node.value.get("kind")
    for name, value in (("apiVersion", api_version), ("kind", kind)):
        if not value or not isinstance(value, str):
            yield Remark(node.line_of(name), f"the object has no {name}; add one")
            return
    if kind.endswith("List") and isinstance(node.value.get("items"), list):
        # The items of a typed list need not say what they are.
        item_type = {"apiVersion": api_version, "kind": kind.removesuffix("List")}
        for item in node.children["items"].children.values():
            yield from _unwrapped(item, item_type if item_type["kind"] else None)
    else:
        yield node
