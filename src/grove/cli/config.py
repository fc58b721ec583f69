"""Loads the operator's configuration for the `--config` flag."""

from pathlib import Path

from grove import backends, features
from grove.api.config import OperatorConfiguration, Startup
from grove.api.config_file import ConfigError, parse_configuration
from grove.cli import CommandError, ExitCode
from grove.plan.core.defaults import without_nulls
from grove.plan.model.environment import Environment
from grove.webhooks.admission import schemas

EVERY_FEATURE = {
    "topologyAwareScheduling": {"enabled": True},
    "network": {"autoMNNVLEnabled": True},
}


def permissive_config() -> OperatorConfiguration:
    """Returns the configuration that refuses the least, for when the operator's is unknown."""
    profiles = [{"name": name} for name in backends.BACKENDS]
    scheduler = {"profiles": profiles, "allowDisjointSchedulers": True}
    return OperatorConfiguration.model_validate(EVERY_FEATURE | {"scheduler": scheduler})


def load_config(path: Path | None) -> tuple[OperatorConfiguration, bytes]:
    """Returns the configuration and the file's content, since a pipe can be read only once."""
    try:
        content = path.read_bytes() if path else b""
        config = parse_configuration(content)
        _check_startup(config.startup)
        return config, content
    except OSError as error:
        message = f"cannot read {path}: {error.strerror}; correct --config, or omit it for defaults"
    except ConfigError as error:
        message = f"fix the configuration in {path}: {error}"
    raise CommandError(message, ExitCode.CONFIGURATION)


def _check_startup(startup: Startup) -> None:
    """Checks the init container's settings, since a mistake would have its pods refused."""
    given = {"resources": startup.resources, "securityContext": startup.security_context}
    container = without_nulls({"name": "a", **given})
    schema = schemas.schema_at(schemas.builtin("PodSpec"), "containers[0]")
    for problem in schemas.check(container, schema, "startup"):
        raise ConfigError(str(problem))


def load_environment(config: OperatorConfiguration) -> Environment:
    try:
        schedulers = backends.select(config.scheduler)
    except backends.BackendError as error:
        raise CommandError(error, ExitCode.SCHEDULER_BACKEND) from error
    return Environment(
        schedulers,
        config.network.cluster_domain,
        startup=config.startup,
        topology=config.topology_aware_scheduling,
        features=features.select(config),
        disruption=config.disruption,
    )
