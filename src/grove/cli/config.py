"""The `--config` flag."""

from pathlib import Path

from grove import backends, features
from grove.api.config import OperatorConfiguration
from grove.api.config_file import ConfigError, parse_configuration
from grove.cli.exits import CommandError, ExitCode
from grove.plan.environment import Environment

EVERY_FEATURE = {
    "topologyAwareScheduling": {"enabled": True},
    "network": {"autoMNNVLEnabled": True},
}


def permissive_config() -> OperatorConfiguration:
    """For judging a set where the operator's own is not known: it refuses the least."""
    profiles = [{"name": name} for name in backends.BACKENDS]
    scheduler = {"profiles": profiles, "allowDisjointSchedulers": True}
    return OperatorConfiguration.model_validate(EVERY_FEATURE | {"scheduler": scheduler})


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


def load_environment(config: OperatorConfiguration) -> Environment:
    try:
        schedulers = backends.select(config.scheduler)
    except backends.BackendError as error:
        raise CommandError(error, ExitCode.SCHEDULER_BACKEND) from error
    return Environment(
        schedulers,
        config.network.cluster_domain,
        startup_image=config.startup.image,
        topology=config.topology_aware_scheduling,
        features=features.select(config),
    )
