import pytest

from grove.api.config import Scheduler
from grove.backends import BackendError, select


def test_default_scheduler_is_always_there_and_takes_cliques_that_name_none():
    schedulers = select(Scheduler.model_validate({"profiles": [{"name": "kai-scheduler"}]}))

    assert schedulers.backend_for({}).name == "default-scheduler"
    assert schedulers.backend_for({"schedulerName": "volcano"}) is None


def test_a_default_profile_without_a_backend_is_refused():
    config = {"profiles": [{"name": "volcano"}], "defaultProfileName": "volcano"}

    with pytest.raises(BackendError, match="no backend for volcano"):
        select(Scheduler.model_validate(config))


def test_a_pod_always_names_its_scheduler_and_the_argument_is_not_changed():
    pod = {"metadata": {}, "spec": {}}

    prepared = select(Scheduler()).backend_for({}).prepare_pod(pod)

    assert prepared["spec"] == {"schedulerName": "default-scheduler"}
    assert pod["spec"] == {}
