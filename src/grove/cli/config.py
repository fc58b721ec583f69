"""The `--config` flag."""

from pathlib import Path

from grove.api.config import OperatorConfiguration
from grove.api.config_file import ConfigError, parse_configuration
from grove.cli.exits import CommandError, ExitCode


def load_config(path: Path | None) -> OperatorConfiguration:
    if path is None:
        return OperatorConfiguration()
    try:
        return parse_configuration(path.read_bytes())
    except OSError as error:
        message = f"cannot read {path}: {error.strerror}; correct --config, or omit it for defaults"
    except ConfigError as error:
        message = f"fix the configuration in {path}: {error}"
    raise CommandError(message, ExitCode.CONFIGURATION)
