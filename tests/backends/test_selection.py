import pytest

from grove.api import kinds
from grove.api.config import SchedulerName
from grove.backends import BACKENDS, BackendError
from tests.support.manifests import EVERY_SCHEDULER, LPX, clique, on, pcs
from tests.support.manual import Manual
from tests.support.views import ENVIRONMENT, environment, lines, verdict


def test_every_profile_name_has_a_backend():
    assert set(BACKENDS) == set(SchedulerName.__args__)


def test_default_scheduler_is_always_enabled_and_the_others_only_if_listed():
    schedulers = environment({"profiles": [{"name": "kai-scheduler"}]}).schedulers

    assert set(schedulers.enabled) == {"default-scheduler", "kai-scheduler"}
    assert schedulers.default == "default-scheduler"


def test_a_profiles_config_is_checked():
    profile = {"name": "kai-scheduler", "config": {"uniquePodGroupNames": "often"}}

    with pytest.raises(BackendError, match="kai-scheduler: uniquePodGroupNames: should be a"):
        environment({"profiles": [profile]})


def test_a_pod_always_names_its_scheduler():
    sim = Manual(pcs(clique("w")), ENVIRONMENT).settle()

    assert sim.pod_spec("app-0-w-0")["schedulerName"] == "default-scheduler"


def test_a_scheduler_that_is_not_enabled_is_refused_in_a_new_set_only():
    manifest = pcs(on(LPX, clique("w")))

    (error,) = lines(verdict(manifest).errors)

    assert "'lpx-scheduler' is not enabled; add it to scheduler.profiles" in error
    stored = verdict(manifest, manifest)
    assert (stored.errors, "is no longer enabled" in lines(stored.warnings)[0]) == ([], True)


def test_lpx_needs_nothing_but_the_gang_and_takes_no_topology():
    lpx = environment(EVERY_SCHEDULER)

    sim = Manual(pcs(on(LPX, clique("w"))), lpx).settle()
    packed = pcs(on(LPX, clique("w")), topologyConstraint={"packDomain": "rack"})

    of_every_set = {kinds.SET, kinds.REVISION, kinds.SERVICE, kinds.CLIQUE}
    assert {write.kind for write in sim.writes} == {kinds.GANG, kinds.POD} | of_every_set
    assert sim.released() == ["app-0-w-0"]
    assert lines(verdict(packed, None, lpx).errors) == [
        "topologyConstraint: lpx-scheduler cannot place by topology; remove it"
    ]
