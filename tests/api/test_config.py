from datetime import timedelta

import pytest

from grove.api.config import OperatorConfiguration
from grove.api.config_file import ConfigError, parse_configuration

FULL = """\
apiVersion: operator.config.grove.io/v1beta1
kind: OperatorConfiguration
runtimeClientConnection: {qps: 100, burst: 150}
leaderElection: {enabled: true, leaseDuration: 1m, resourceNamespace: grove}
server: {webhooks: {port: 9443, certProvisionMode: manual}, healthProbes: {port: 9444}}
controllers: {podClique: {concurrentSyncs: 3}}
logLevel: debug
authorizer: {enabled: true, reconcilerServiceAccountUserName: x}
network: {autoMNNVLEnabled: true}
scheduler:
  defaultProfileName: kai-scheduler
  profiles: [{name: kai-scheduler, config: {anything: 1}, typo: 1}]
"""


def test_a_full_file_is_read():
    config = parse_configuration(FULL.encode())

    assert (config.runtime_client_connection.qps, config.server.health_probes.port) == (100, 9444)
    assert config.leader_election.lease_duration == timedelta(minutes=1)
    assert config.network.auto_mnnvl_enabled
    assert config.controllers.pod_clique.concurrent_syncs == 3
    assert config.controllers.pod_gang.concurrent_syncs == 5
    profiles = config.scheduler.enabled_profiles
    assert [profile.name for profile in profiles] == ["kai-scheduler", "default-scheduler"]


def test_a_default_budget_of_zero_and_an_empty_list_of_signals_are_kept():
    text = b"disruption: {defaultBudget: {maxUnavailable: 0}, nodeSignals: []}"

    disruption = parse_configuration(text).disruption

    assert (disruption.default_budget.max_unavailable, disruption.node_signals) == (0, [])


def test_unknown_keys_are_accepted_and_listed():
    assert parse_configuration(FULL.encode()).unknown_keys() == [
        "authorizer.reconcilerServiceAccountUserName",
        "scheduler.profiles.typo",
    ]


@pytest.mark.parametrize(
    "content",
    [
        FULL.encode("utf-8-sig"),
        FULL.encode("utf-16"),
        FULL.replace("\n", "\r\n").encode(),
        f"---\n{FULL}---\n".encode(),
        f"# \N{REPLACEMENT CHARACTER}\n{FULL}".encode(),
    ],
)
def test_files_are_read_as_editors_save_them(content):
    assert parse_configuration(content) == parse_configuration(FULL.encode())


@pytest.mark.parametrize(
    "text",
    ["", "{}", "logLevel: ''\nserver: {metrics: {port: 0}}\nleaderElection: {retryPeriod: 0s}"],
)
def test_empty_and_zero_select_the_default(text):
    assert parse_configuration(text.encode()) == OperatorConfiguration()


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"logLevel: loud", "logLevel: should be 'debug', 'info' or 'error', not 'loud'"),
        (
            b"disruption: {defaultBudget: {maxUnavailable: -1}}",
            "maxUnavailable: must be at least 0",
        ),
        (b"disruption: {defaultBudget: {maxUnavailable: half}}", "'half' is not a percentage"),
        (b"disruption: {defaultBudget: {maxUnavailable: true}}", "must be a whole number"),
        (b"disruption: {defaultBudget: {minAvailable: 1}}", "defaultBudget.maxUnavailable"),
        (b"disruption: {nodeSignals: [{values: [a]}]}", "give either a taint or a label"),
        (b"disruption: {nodeSignals: [{label: 'a=b'}]}", "'a=b' is not a key"),
        (b"a: 1\n b: 2", "line 2: not valid YAML"),
        (b"\x00\x01\xff", "not text"),
        ("startup: {image: café}".encode("latin-1"), "save it as UTF-8"),
        (b"- a", "expected an OperatorConfiguration"),
        (b"a: 1\n---\nb: 2", "2 YAML documents"),
        (b"kind: PodCliqueSet", "kind: should be 'OperatorConfiguration'"),
        (b"topologyAwareScheduling: {levels: [{domain: Rack, key: a}]}", "levels[0].domain"),
        (
            b"topologyAwareScheduling: {levels: [{domain: a, key: k}, {domain: b, key: k}]}",
            "'k' is in two levels",
        ),
        (b"server: 5", "server: should be a mapping, not 5"),
        (b"controllers: {podGang: {concurrentSyncs: 0}}", "controllers.podGang.concurrentSyncs"),
        (b"leaderElection: {leaseDuration: 15}", "leaseDuration: '15' is not a duration"),
        (b"leaderElection: {enabled: true, leaseDuration: 5s}", "longer than renewDeadline"),
        (b"leaderElection: {enabled: true, retryPeriod: 9s}", "1.2 times retryPeriod"),
        (b"scheduler: {profiles: [{name: yunikorn}]}", "scheduler.profiles[0].name: should be"),
        (b"scheduler: {profiles: [{}]}", "scheduler.profiles[0].name: is required"),
        (b"scheduler: {profiles: [{name: volcano}, {name: volcano}]}", "listed twice"),
        (b"scheduler: {defaultProfileName: volcano}", "'volcano' is not in profiles"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_the_cause(content, complaint):
    with pytest.raises(ConfigError) as raised:
        parse_configuration(content)

    (line,) = str(raised.value).splitlines()
    assert complaint in line
