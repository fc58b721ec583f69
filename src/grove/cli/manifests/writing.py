"""Writes YAML that kubectl reads back the same."""

from collections.abc import Iterable
from typing import BinaryIO

import yaml

from grove.api.base import Manifest
from grove.cli.manifests import scalars

_UNFOLDED = 2**16


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    """Also quote what only kubectl would take for something else, such as `y` or `1e3`."""
    try:
        plain = scalars.resolve(text) == text
    except ValueError:
        plain = False
    style = "|" if "\n" in text else None if plain else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def write_yaml(objects: Iterable[Manifest], out: BinaryIO, *, only_ascii: bool = False) -> None:
    yaml.dump_all(
        objects,
        out,
        _Dumper,
        encoding="utf-8",
        allow_unicode=not only_ascii,
        explicit_start=True,
        sort_keys=False,
        width=_UNFOLDED,
    )
