"""One module for each scheduler, and the choice among them."""

from collections.abc import Callable

from grove.api.base import Manifest
from grove.api.config import Scheduler
from grove.backends.default_scheduler import DefaultScheduler
from grove.plan.environment import Backend, Schedulers

_FACTORIES: dict[str, Callable[[Manifest], Backend]] = {
    DefaultScheduler.name: DefaultScheduler,
}


class BackendError(Exception):
    """The configured profiles cannot be served."""


def select(config: Scheduler) -> Schedulers:
    """Backends for the enabled profiles. A profile without one stops only the sets that use it."""
    backends = {
        str(profile.name): _FACTORIES[profile.name](profile.config)
        for profile in config.enabled_profiles
        if profile.name in _FACTORIES
    }
    if config.default_profile_name not in backends:
        raise BackendError(
            f"this release has no backend for {config.default_profile_name}; "
            f"set scheduler.defaultProfileName to one of: {', '.join(backends)}"
        )
    return Schedulers(backends, config.default_profile_name)
