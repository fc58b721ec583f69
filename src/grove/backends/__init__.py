"""Scheduler backends. Each translates gangs into the objects and pod fields of one scheduler.

They implement `plan.model.backend.Backend`. `select` builds them from the operator's
configuration."""

from pydantic import ValidationError

from grove.api.config import Scheduler, SchedulerProfile
from grove.api.config_file import describe_errors
from grove.backends.default_scheduler import DefaultScheduler
from grove.backends.kai import Kai
from grove.backends.kueue import Kueue
from grove.backends.lpx import Lpx
from grove.backends.volcano import Volcano
from grove.plan.model.backend import Backend
from grove.plan.model.environment import Schedulers

BACKENDS: dict[str, type[Backend]] = {
    backend.name: backend for backend in (DefaultScheduler, Kai, Volcano, Lpx, Kueue)
}


class BackendError(Exception):
    """The configured profiles cannot be served."""


def select(config: Scheduler) -> Schedulers:
    unlisted = {name: backend(backend.Settings()) for name, backend in BACKENDS.items()}
    listed = {str(profile.name): _backend(profile) for profile in config.enabled_profiles}
    default, allow_disjoint = config.default_profile_name, config.allow_disjoint_schedulers
    backends = unlisted | listed
    backends[Kueue.name] = Kueue(backends[Kueue.name].settings, backends[DefaultScheduler.name])
    return Schedulers(backends, list(listed), default, allow_disjoint)


def _backend(profile: SchedulerProfile) -> Backend:
    backend = BACKENDS[profile.name]
    try:
        return backend(backend.Settings.model_validate(profile.config))
    except ValidationError as error:
        problems = describe_errors(error)
        raise BackendError(f"fix the config of profile {profile.name}: {problems}") from None
