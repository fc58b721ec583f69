"""Parses one YAML or JSON document into values that know their lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from grove.cli.manifests import scalars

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
            name = scalars.as_key(key.value)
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


def _scalar(event: yaml.ScalarEvent, line: int) -> scalars.Scalar:
    try:
        is_text = event.tag not in _TYPE_TAGS if event.tag else event.style
        return event.value if is_text else scalars.resolve(event.value)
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
