"""Loads the operator's configuration for the `--config` flag, or assumes one without it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from grove import backends, features
from grove.api.config import OperatorConfiguration, Startup
from grove.api.config_file import ConfigError, parse_configuration
from grove.api.kinds import Kind
from grove.api.topology import BindingSpec
from grove.cli import CommandError, ExitCode
from grove.plan.core.defaults import without_nulls
from grove.plan.core.fields import FieldError
from grove.plan.model.cluster_info import ClusterInfo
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


def offline_environment(config_file: Path | None, built_in: Iterable[Kind] = ()) -> Environment:
    """Without a file, every scheduler and feature counts as enabled."""
    config = load_config(config_file)[0] if config_file else permissive_config()
    return environment_for(config, built_in)


def environment_for(config: OperatorConfiguration, built_in: Iterable[Kind] = ()) -> Environment:
    """Builds an environment in which the CRDs of every scheduler count as installed."""
    environment = load_environment(config)
    backends = environment.schedulers.backends.values()
    written = (kind for backend in backends for kind in backend.writes)
    served = {*(kind for kind in written if not kind.built_in), *built_in}
    served |= {feature.kind for feature in environment.features}
    return replace(environment, cluster_info=ClusterInfo(served=frozenset(served), offline=True))


def with_bindings(environment: Environment, bindings: Mapping[str, BindingSpec]) -> Environment:
    return replace(environment, cluster_info=replace(environment.cluster_info, bindings=bindings))


def assumptions(
    problems_in: Callable[[Environment], Iterable[FieldError]],
    environment: Environment,
    found: list[FieldError],
) -> list[FieldError]:
    """Returns a note for each thing that only an operator with default settings would refuse.

    `found` are the problems in `environment`, which allows everything.
    """
    defaults = load_environment(OperatorConfiguration())
    refused = {problem.path for problem in found if problem.fatal}
    paths: dict[str, str] = {}  # The first for each message.
    for problem in problems_in(replace(defaults, cluster_info=environment.cluster_info)):
        if problem.fatal and problem.path not in refused:
            paths.setdefault(problem.message, problem.path)
    lead = "assumed to be allowed, since no --config is given; with the default configuration"
    return [FieldError(p, f"{lead}: {text}", False, external=True) for text, p in paths.items()]
