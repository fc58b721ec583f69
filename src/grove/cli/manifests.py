"""Reads manifests as kubectl does, and remembers the line of every field."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from grove.cli import CommandError
from grove.cli.kubectl_yaml import PLAIN, Composer, resolve

STANDARD_INPUT = Path("-")
_SUFFIXES = (".yaml", ".yml", ".json")
_MAX_DEPTH = 100
_MAX_ALIASED_VALUES = 1_000_000
_RESOLVED = [PLAIN, *(f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null"))]
_SEPARATOR = re.compile(r"^---[ \t]*(?:#.*)?$\n?", re.M)
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[\[{\n]|[-+.\w]+')
_JSON = json.JSONDecoder(
    object_pairs_hook=tuple, parse_int=resolve, parse_float=resolve, parse_constant=resolve
)
_HINTS = {
    r"^ *\t": "indent with spaces, not tabs",
    "\N{NO-BREAK SPACE}": "replace the no-break spaces, which come with text from a web page",
    r"^\s*//": "remove the comment, since JSON has no comments",
    "^```": "remove the Markdown fence",
}


class FileProblem(NamedTuple):
    """An error or a warning about a file's text, as opposed to an object in the file."""

    line: int
    message: str
    fatal: bool = True


@dataclass(frozen=True, slots=True)
class Node:
    """A value with its line. `children` are by key, or by position written as a number."""

    value: Any
    line: int
    children: dict[str, "Node"] = field(default_factory=dict)
    size: int = 1
    height: int = 1
    text: str = ""
    """Of an object that is a whole YAML document: that document, which begins at `text_line`."""
    text_line: int = 0

    def line_of(self, path: str) -> int:
        """Returns the line of a field such as `a[0].labels[b.c]`, or of its nearest parent."""
        node = self
        for bracketed, plain in re.findall(r"\[([^\]]*)\]|([^.\[\]]+)", path):
            if (child := node.children.get(bracketed or plain)) is None:
                break
            node = child
        return node.line


def read_all(arguments: Iterable[Path]) -> Iterator[tuple[str, bytes]]:
    """Yields each file's name and content. A folder stands for the manifests directly in it."""
    for argument in arguments:
        try:
            if argument == STANDARD_INPUT:
                yield "<stdin>", sys.stdin.buffer.read()
            elif argument.is_dir():
                files = sorted(file for file in argument.iterdir() if file.suffix in _SUFFIXES)
                yield from ((str(file), file.read_bytes()) for file in files if not file.is_dir())
            else:
                yield str(argument), argument.read_bytes()
        except OSError as error:
            raise CommandError(f"cannot read {error.filename}: {error.strerror}") from None


def objects_in(content: bytes) -> Iterator[Node | FileProblem]:
    """Yields a file's objects. A document that cannot be read does not hide the others.

    Like kubectl, this tries JSON if the file starts with `{`. YAML may follow one JSON object,
    but after two the whole file is a JSON stream.
    """
    try:
        text = content.decode(_Reader(content).encoding)
    except yaml.reader.ReaderError as error:
        line = content[: error.position].decode(error.encoding).count("\n") + 1
        yield FileProblem(
            line, f"is not valid {error.encoding.upper()} here; save the file as UTF-8"
        )
        return
    text, line, position = text.removeprefix("\N{BOM}").replace("\r\n", "\n"), 1, 0
    json_objects = 0
    while (start := _NOT_SPACE.search(text, position)) and (start[0] == "{" or json_objects > 1):
        try:
            value, end = _JSON.raw_decode(text, start.start())
        except (json.JSONDecodeError, RecursionError) as error:
            if json_objects < 2 or isinstance(error, RecursionError):
                break
            yield FileProblem(error.lineno, f"not valid JSON: {error.msg}")
            return
        json_objects += 1
        yield from _Document(text[position:end], line).objects(value)
        line, position = line + text.count("\n", position, end), end
    for document in _SEPARATOR.split(text[position:]):
        yield from _Document(document, line).objects()
        line += document.count("\n") + 1


class _Reader(yaml.reader.Reader):
    def check_printable(self, data: str) -> None:
        """Leaves control characters to the parsers, because JSON allows some that YAML refuses."""


class _Document:
    """Turns one document into nodes. A `ValueError` in here is about the line in `_line`."""

    def __init__(self, text: str, first_line: int) -> None:
        self._text = text
        self._line = self._first_line = first_line
        self._converted: dict[yaml.Node, Node] = {}
        self._warnings: list[FileProblem] = []

    def objects(self, parsed_json: object = None) -> list[Node | FileProblem]:
        try:
            if parsed_json is None:
                node = replace(self._parse_yaml(), text=self._text, text_line=self._first_line)
            else:
                node = self._from_json(parsed_json, self._json_lines())
        except yaml.MarkedYAMLError as error:
            return [self._syntax_error(error)]
        except yaml.reader.ReaderError as error:
            line = self._first_line + self._text.encode().count(b"\n", 0, error.position)
            return [
                FileProblem(line, "has a control character; remove it, or save the file as UTF-8")
            ]
        except RecursionError:
            message = f"is nested more than {_MAX_DEPTH} levels deep, or contains itself"
            return [FileProblem(self._line, message)]
        except ValueError as error:
            return [FileProblem(self._line, str(error))]
        return [*self._warnings, *(() if node.value is None else _unwrap_lists(node))]

    def _parse_yaml(self) -> Node:
        if crowded := re.search("^---", self._text, re.M):
            self._line += self._text.count("\n", 0, crowded.start())
            raise ValueError("only a comment may follow `---`; move the rest to the next line")
        composer = Composer(self._text)
        try:
            root = composer.get_single_node()
        finally:
            self._line += composer.lines_read
        return self._from_yaml(root) if root else Node(None, self._line)

    def _from_yaml(self, source: yaml.Node) -> Node:
        """Converts an anchored node only once, because anchors that use each other multiply."""
        self._line = line = self._first_line + source.start_mark.line
        if source in self._converted:
            return self._converted[source]
        if isinstance(source, yaml.ScalarNode):
            node = Node(resolve(source.value) if source.tag in _RESOLVED else source.value, line)
        elif isinstance(source, yaml.SequenceNode):
            node = self._sequence(line, [self._from_yaml(item) for item in source.value])
        else:
            pairs = [
                (self._from_yaml(key), self._from_yaml(value), key.value == "<<" and not key.style)
                for key, value in source.value
            ]
            node = self._mapping(line, pairs)
        return self._converted.setdefault(source, node)

    def _json_lines(self) -> Iterator[int]:
        """Yields the line of every key and value in order, since `json` does not report them."""
        line = self._first_line
        for token in _JSON_TOKEN.findall(self._text):
            if token == "\n":
                line += 1
            else:
                yield line

    def _from_json(self, value: Any, lines: Iterator[int]) -> Node:
        self._line = line = next(lines)
        if isinstance(value, list):
            return self._sequence(line, [self._from_json(item, lines) for item in value])
        if isinstance(value, tuple):
            pairs = [
                (self._from_json(k, lines), self._from_json(v, lines), False) for k, v in value
            ]
            return self._mapping(line, pairs)
        if isinstance(value, str):  # Like kubectl, replace an escape of half a surrogate pair.
            value = re.sub("[\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", value)
        return Node(value, line)

    def _sequence(self, line: int, items: list[Node]) -> Node:
        children = {str(position): item for position, item in enumerate(items)}
        return self._parent([item.value for item in items], line, children)

    def _mapping(self, line: int, pairs: list[tuple[Node, Node, bool]]) -> Node:
        """Lets a later entry win, even a merge over a key that is written out."""
        children, written = dict[str, Node](), set[str]()
        for key, content, is_merge in pairs:
            self._line = key.line
            if is_merge:
                sources = content.children.values() if type(content.value) is list else [content]
                if not all(isinstance(source.value, dict) for source in sources):
                    raise ValueError("<< takes a mapping, or a list of mappings")
                for source in reversed(list(sources)):
                    children |= source.children
                continue
            if key.value is None or isinstance(key.value, dict | list):
                advice = "put it in quotes, or if this is a Helm template, render it first"
                raise ValueError(f"a key must be text; {advice}")
            name = key.value if isinstance(key.value, str) else json.dumps(key.value)
            if name in written:
                message = f"{name!r} is set twice, and only this one counts"
                self._warnings.append(FileProblem(key.line, message, fatal=False))
            written.add(name)
            children[name] = replace(content, line=key.line)
        return self._parent({name: child.value for name, child in children.items()}, line, children)

    def _parent(self, value: object, line: int, children: dict[str, Node]) -> Node:
        self._line = line
        size = 1 + sum(child.size for child in children.values())
        height = 1 + max((child.height for child in children.values()), default=0)
        if size > len(self._text) + _MAX_ALIASED_VALUES:
            raise ValueError(f"its aliases expand to more than {_MAX_ALIASED_VALUES} values")
        if height > _MAX_DEPTH:
            raise RecursionError
        return Node(value, line, children, size, height)

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> FileProblem:
        index = error.problem_mark.line if error.problem_mark else 0
        message = f"not valid YAML: {error.problem}"
        if error.context_mark and error.context_mark.line != index:
            message += f" ({error.context} from line {self._first_line + error.context_mark.line})"
        # The parser may notice a mistake only on the next line.
        nearby = "\n".join(self._text.split("\n")[max(0, index - 1) : index + 1])
        hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, nearby, re.M)]
        return FileProblem(self._first_line + index, "; ".join([message, *hints]))


def _unwrap_lists(
    node: Node, item_type: dict[str, str] | None = None
) -> Iterator[Node | FileProblem]:
    """Yields the object, or the items of a list such as `kubectl get -o yaml` prints."""
    if not isinstance(node.value, dict):
        yield FileProblem(
            node.line, "is not a Kubernetes object, which has an apiVersion and a kind"
        )
        return
    node = replace(node, value=(item_type or {}) | node.value)
    api_version, kind = node.value.get("apiVersion"), node.value.get("kind")
    for name, value in (("apiVersion", api_version), ("kind", kind)):
        if not value or not isinstance(value, str):
            yield FileProblem(node.line_of(name), f"the object has no {name}; add one")
            return
    if kind.endswith("List") and isinstance(node.value.get("items"), list):
        # The items of a typed list may omit their apiVersion and kind.
        item_type = {"apiVersion": api_version, "kind": kind.removesuffix("List")}
        for item in node.children["items"].children.values():
            yield from _unwrap_lists(item, item_type if item_type["kind"] else None)
    else:
        yield node
