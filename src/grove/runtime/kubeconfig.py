"""Reads a kubeconfig with kubernetes-asyncio, mending where that differs from kubectl."""

import difflib
import os
import re
from pathlib import Path
from typing import Any

import yaml

from grove.runtime.library import ConfigException, kube_config


async def load(paths: str, context: str | None, config: Any) -> Any:
    """Fill in the library's `config`, and return its loader. Raises ValueError or OSError."""
    files = _read_all(paths)
    # The first file to name a context wins. The library would take the last.
    context = context or next(
        filter(None, (f.get("current-context") for f in files.values())), None
    )
    if context is None:
        raise ValueError("it sets no current-context")
    if (known := contexts(paths)) and context not in known:
        near = difflib.get_close_matches(str(context), known, n=1)
        advice = f"did you mean {near[0]!r}?" if near else f"it has {', '.join(known[:10])}"
        raise ValueError(f"it has no context with name {context}; {advice}")
    try:
        return await kube_config.load_kube_config(os.pathsep.join(files), context, config)
    except FileNotFoundError as error:
        missing = error.filename or "the command of its exec plugin"
        raise ValueError(f"cannot find {missing}") from error
    except ConfigException as error:
        # It quotes whole entries, with their tokens.
        raise ValueError(re.sub(r"/\{.*", "", str(error), flags=re.DOTALL)) from None
    except (AssertionError, AttributeError, LookupError, TypeError):
        raise ValueError(f"context {context!r} lacks a well-formed cluster or user") from None


def contexts(paths: str) -> list[str]:
    lists = (file.get("contexts") for file in _read_all(paths).values())
    entries = (entry for each in lists if isinstance(each, list) for entry in each)
    return [str(each["name"]) for each in entries if isinstance(each, dict) and "name" in each]


def _read_all(paths: str) -> dict[str, dict[str, Any]]:
    contents = {path: _read(Path(path).expanduser()) for path in paths.split(os.pathsep) if path}
    return {path: content for path, content in contents.items() if content}


def _read(path: Path) -> dict[str, Any] | None:
    try:
        content = yaml.safe_load(path.read_bytes())
    except FileNotFoundError:
        return None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)  # Its message would quote the line.
        raise ValueError(f"not valid YAML{f' in line {mark.line + 1}' if mark else ''}") from None
    if content is not None and not isinstance(content, dict):
        raise ValueError("it does not hold clusters, users and contexts")
    return content
