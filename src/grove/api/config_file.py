"""Reads an OperatorConfiguration, and says in one line what is wrong with it."""

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from grove.api.config import OperatorConfiguration


class ConfigError(Exception):
    pass


def parse_configuration(content: bytes) -> OperatorConfiguration:
    """Parse YAML or JSON, in UTF-8 or UTF-16, or raise `ConfigError`."""
    try:
        documents = [doc for doc in yaml.safe_load_all(content) if doc is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        where = f"line {mark.line + 1}: " if mark else ""
        raise ConfigError(f"{where}not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise ConfigError("this is not text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"not valid YAML: {error}") from None

    if len(documents) > 1:
        raise ConfigError(f"found {len(documents)} YAML documents; keep only the configuration")
    document = documents[0] if documents else {}
    if not isinstance(document, dict):
        raise ConfigError("expected an OperatorConfiguration, with keys such as `logLevel: info`")
    try:
        return OperatorConfiguration.model_validate(document)
    except ValidationError as error:
        raise ConfigError(describe_errors(error)) from None


def describe_errors(error: ValidationError) -> str:
    return "; ".join(map(_describe, error.errors()))


def _describe(error: ErrorDetails) -> str:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"])
    if error["type"] == "value_error":
        problem = str(error["ctx"]["error"])
    elif error["type"] == "missing":
        problem = "is required"
    else:
        rule = error["msg"].removeprefix("Input ")
        rule = "should be a mapping" if error["type"] in ("model_type", "dict_type") else rule
        problem = f"{rule}, not {error['input']!r:.60}"
    return f"{path.removeprefix('.')}: {problem}"
