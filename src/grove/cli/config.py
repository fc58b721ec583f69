"""The `--config` flag."""

from pathlib import Path

from grove.api.config import OperatorConfiguration
from grove.api.config_file import ConfigError, parse_configuration
from grove.cli.exits import CommandError, ExitCode


def load_config(path: Path | None) -> tuple[OperatorConfiguration, bytes]:
    """Returns the file's content too, since a pipe can be read only once."""
    try:
        content = path.read_bytes() if path else b""
        return parse_configuration(content), content
    except OSError as error:
        message = f"cannot read {path}: {error.strerror}; correct --config, or omit it for defaults"
    except ConfigError as error:
        message = f"fix the configuration in {path}: {error}"
    raise CommandError(message, ExitCode.CONFIGURATION)
