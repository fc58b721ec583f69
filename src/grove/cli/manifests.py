"""Reads manifests as kubectl does, and remembers the line of every field."""

import codecs
import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from grove.cli import CommandError, kubectl_yaml

# libyaml is the parser that kubectl's was ported from. Its events come without recursion.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MAX_DEPTH = 100
_MAX_COPIED = 1_000_000
"""Values that aliases may add. Anchors that refer to each other multiply."""
_TYPE_TAGS = [f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")]
_HINTS = {
    r"^ *\t": "indent with spaces, not tabs",
    "\N{NO-BREAK SPACE}": "replace the no-break spaces, which come with text from a web page",
    "^```": "remove the Markdown fence",
}


class Unreadable(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass(frozen=True, slots=True)
class Node:
    value: Any
    line: int
    children: dict[str, "Node"] = field(default_factory=dict)
    """By key, or by position written as a number."""
    size: int = 1
    height: int = 1

    def line_of(self, path: str) -> int:
        """The line of a field such as `a[0].labels[b.c]`, or else of its nearest parent."""
        node = self
        for bracketed, plain in re.findall(r"\[([^\]]*)\]|([^.\[\]]+)", path):
            if (child := node.children.get(bracketed or plain)) is None:
                break
            node = child
        return node.line


class Parser:
    def __init__(self, text: str, first_line: int) -> None:
        self.repeated_keys: list[tuple[int, str]] = []
        self._text = text
        self._first_line = first_line
        self._events: Iterator[yaml.Event] = yaml.parse(text, _LOADER)
        self._anchors: dict[str, Node] = {}
        self._copied = 0

    def parse(self) -> Node | None:
        """None if there is nothing but comments."""
        try:
            for event in self._events:
                if isinstance(event, yaml.NodeEvent):
                    node = self._node(event, 1)
                    self._expect_end()
                    return node
        except yaml.MarkedYAMLError as error:
            raise self._explain(error) from None
        except yaml.reader.ReaderError as error:
            line = self._first_line + self._text.encode().count(b"\n", 0, error.position)
            raise Unreadable(line, "has a control character; remove it") from None
        return None

    def _expect_end(self) -> None:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                raise Unreadable(self._line(event), "a second document needs `---` before it")

    def _node(self, event: yaml.Event, depth: int) -> Node:
        line = self._line(event)
        if isinstance(event, yaml.AliasEvent):
            node = self._alias(event, line)
        elif isinstance(event, yaml.ScalarEvent):
            node = Node(_scalar(event, line), line)
        elif depth > _MAX_DEPTH:
            node = Node(None, line)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = list(self._until(yaml.SequenceEndEvent, depth))
            children = {str(position): item for position, item in enumerate(items)}
            node = _parent([item.value for item in items], line, children)
        else:
            node = self._mapping(line, depth)
        if depth + node.height - 1 > _MAX_DEPTH:
            raise Unreadable(line, f"is nested more than {_MAX_DEPTH} levels deep")
        if not isinstance(event, yaml.AliasEvent) and (anchor := getattr(event, "anchor", None)):
            self._anchors[anchor] = node
        return node

    def _alias(self, event: yaml.AliasEvent, line: int) -> Node:
        node = self._anchors.get(event.anchor or "")
        if node is None:
            raise Unreadable(line, f"there is no anchor &{event.anchor} above, in this document")
        self._copied += node.size
        if self._copied > _MAX_COPIED:
            raise Unreadable(line, f"its aliases expand to more than {_MAX_COPIED} values")
        return node

    def _mapping(self, line: int, depth: int) -> Node:
        """What comes later wins, even a merge over a key that is written out."""
        children: dict[str, Node] = {}
        written = set()
        for event in self._events:
            if isinstance(event, yaml.MappingEndEvent):
                break
            key, content = self._node(event, depth + 1), self._node(next(self._events), depth + 1)
            if key.value == "<<" and not getattr(event, "style", None):
                children |= _merged(content, key.line)
                continue
            if key.value is None or isinstance(key.value, dict | list):
                advice = "put it in quotes, or if this is a Helm template, render it first"
                raise Unreadable(key.line, f"a key must be text; {advice}")
            name = kubectl_yaml.as_key(key.value)
            if name in written:
                self.repeated_keys.append((key.line, name))
            written.add(name)
            children[name] = replace(content, line=self._line(event))
        return _parent({name: child.value for name, child in children.items()}, line, children)

    def _until(self, end: type[yaml.Event], depth: int) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, end):
                return
            yield self._node(event, depth + 1)

    def _line(self, event: yaml.Event) -> int:
        return self._first_line + (event.start_mark.line if event.start_mark else 0)

    def _explain(self, error: yaml.MarkedYAMLError) -> Unreadable:
        mark = error.problem_mark or error.context_mark
        index = mark.line if mark else 0
        message = f"not valid YAML: {error.problem}"
        if error.context_mark and error.context_mark.line != index:
            message += f" ({error.context} from line {self._first_line + error.context_mark.line})"
        # What is wrong with one line may show only on the next.
        lines = self._text.split("\n")[max(0, index - 1) : index + 1]
        for pattern, hint in _HINTS.items():
            if any(re.search(pattern, line) for line in lines):
                message += f"; {hint}"
        return Unreadable(self._first_line + index, message)


def _scalar(event: yaml.ScalarEvent, line: int) -> kubectl_yaml.Scalar:
    try:
        is_text = event.tag not in _TYPE_TAGS if event.tag else event.style
        return event.value if is_text else kubectl_yaml.resolve(event.value)
    except ValueError as error:
        raise Unreadable(line, str(error)) from None


def _parent(value: object, line: int, children: dict[str, Node]) -> Node:
    size = 1 + sum(child.size for child in children.values())
    height = 1 + max((child.height for child in children.values()), default=0)
    return Node(value, line, children, size, height)


def _merged(source: Node, line: int) -> dict[str, Node]:
    """Of several mappings, the first wins."""
    mappings = list(source.children.values()) if isinstance(source.value, list) else [source]
    if not all(isinstance(each.value, dict) for each in mappings):
        raise Unreadable(line, "<< takes a mapping, or a list of mappings")
    return {name: child for each in reversed(mappings) for name, child in each.children.items()}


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


STANDARD_INPUT = Path("-")
_SUFFIXES = (".yaml", ".yml", ".json")


def read_all(arguments: Iterable[Path]) -> Iterator[tuple[str, bytes]]:
    """The name and content of each. A folder stands for the manifests directly in it."""
    for argument in arguments:
        try:
            if argument == STANDARD_INPUT:
                yield "<stdin>", sys.stdin.buffer.read()
            elif argument.is_dir():
                files = sorted(each for each in argument.iterdir() if each.suffix in _SUFFIXES)
                yield from ((str(file), file.read_bytes()) for file in files if not file.is_dir())
            else:
                yield str(argument), argument.read_bytes()
        except OSError as error:
            raise CommandError(f"cannot read {error.filename}: {error.strerror}") from None
