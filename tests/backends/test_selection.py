import pytest

from grove.api import kinds, kueue
from grove.api.config import SchedulerName
from grove.backends import BACKENDS, BackendError
from tests.support.manifests import EVERY_SCHEDULER, LPX, clique, on, on_kueue, pcs, sharing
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


def with_queues(*names):
    return environment(
        {"profiles": [{"name": "kueue"}]},
        served=kueue.MODELS,
        has_local_queue=lambda namespace, name: name in names,
    )


@pytest.mark.parametrize(
    ("manifest", "queues", "warning"),
    [
        (on_kueue(clique("w")), ["team"], None),
        (on_kueue(clique("w"), queue=None), ["default"], None),
        (pcs(clique("w")), [], None),
        (on_kueue(clique("w")), ["default"], "the namespace has no LocalQueue 'team'"),
        (on_kueue(clique("w"), queue=None), ["team"], "the namespace has no LocalQueue 'default'"),
        (
            on_kueue(clique("a"), clique("b", labels={kueue.QUEUE_KEY: "other"})),
            ["team", "other"],
            "'other' differs from 'team'",
        ),
        (pcs(clique("w"), **sharing(("gpus", "PerReplica"))), ["default"], "use no quota"),
    ],
)
def test_admission_warns_of_what_kueue_will_not_do(manifest, queues, warning):
    result = verdict(manifest, environment=with_queues(*queues))

    assert result.errors == []
    assert [warning in line for line in lines(result.warnings)] == ([True] if warning else [])


def test_kueue_needs_the_name_of_a_scheduler_beneath_it():
    profile = {"name": "kueue", "config": {"underlyingSchedulerName": "My Scheduler"}}

    with pytest.raises(BackendError, match="kueue: underlyingSchedulerName: "):
        environment({"profiles": [profile]})
