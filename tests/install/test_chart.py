"""What the chart renders."""

import json
import re

import pytest
import yaml

from grove.api.config import Disruption
from grove.api.config_file import parse_configuration
from grove.cli.config import load_environment
from grove.webhooks import configurations
from grove.webhooks.admission.authorizer import ALWAYS_EXEMPT
from grove.webhooks.configurations import EVICTIONS
from tests.support import chart, monitoring
from tests.support.manifests import GANG_SCHEDULING, ROOT

OPERATOR, ROLE = ("Deployment", "grove-operator"), "grove:system:grove-operator"
GO_GROVE = """
replicaCount: 1
image: {repository: example/grove, tag: "sha256:abc", pullPolicy: Always}
imagePullSecrets: [{name: pull}]
tolerations: [{operator: Exists}]
securityContext: {}
crdInstaller: {enabled: true, image: {repository: grove-install-crds, tag: v0.1.0}}
deployment: {env: [{name: GROVE_INIT_CONTAINER_IMAGE, value: grove-initc}]}
service: {name: other, port: 80, annotations: null, labels: {team: a}}
metrics:
  serviceMonitor: {enabled: true}
  prometheusRule: {enabled: true}
  dashboard: {enabled: true}
priorityClass: {enabled: true}
webhookServerSecret: {enabled: true}
configMap: {labels: {a: b}}
webhooks: {podCliqueSetValidationWebhook: {isEnabled: true, annotations: {only: manual}}}
global: {ofAParentChart: true}
config:
  runtimeClientConnection: {qps: 100, burst: 150}
  leaderElection: {leaseDuration: 1m30s, renewDeadline: 10s, retryPeriod: 2s, resourceLock: leases}
  server: {webhooks: {port: 8443, secretName: mine}, healthProbes: {enable: true}}
  debugging: {enableProfiling: false, pprofBindHost: 127.0.0.1, pprofBindPort: 2753}
  controllers: {podCliqueSet: {concurrentSyncs: 3}}
  logLevel: ""
  authorizer: {enabled: true, exemptServiceAccountUserNames: ['a"b<c']}
  scheduler:
    profiles:
      - {name: default-scheduler, config: {gangScheduling: true}}
      - {name: volcano, config: null}
"""


def of_kind(manifests, *kinds):
    return [manifest for (kind, _), manifest in manifests.items() if kind in kinds]


def config_of(manifests):
    annotations = manifests[OPERATOR]["spec"]["template"]["metadata"]["annotations"]
    return parse_configuration(annotations["grove.io/config"].encode())


def pod_of(manifests):
    return manifests[OPERATOR]["spec"]["template"]["spec"]


async def rights(values):
    """Those in the whole cluster."""
    return {
        (verb, f"{resource}.{group}".rstrip("."))
        for rule in (await chart.render(values))["ClusterRole", ROLE]["rules"]
        for verb in rule["verbs"]
        for resource in rule["resources"]
        for group in rule["apiGroups"]
    }


async def test_objects_have_go_groves_names_and_the_deployment_its_selector():
    manifests = await chart.render()

    assert set(manifests) == {
        *((kind, "grove-operator") for kind in ("Deployment", "Service", "ServiceAccount")),
        ("PodDisruptionBudget", "grove-operator"),
        *((kind, ROLE) for kind in ("ClusterRole", "ClusterRoleBinding")),
        *((kind, f"{ROLE}-lease") for kind in ("Role", "RoleBinding")),
        ("MutatingWebhookConfiguration", "podcliqueset-defaulting-webhook"),
        ("ValidatingWebhookConfiguration", "podcliqueset-validating-webhook"),
        ("ValidatingWebhookConfiguration", "clustertopology-validating-webhook"),
        ("ValidatingWebhookConfiguration", "grove-eviction-validating-webhook"),
    }
    assert manifests[OPERATOR]["spec"]["selector"]["matchLabels"] == {
        "app.kubernetes.io/name": "grove-operator",
        "app.kubernetes.io/component": "operator-deployment",
        "app.kubernetes.io/part-of": "grove",
    }
    config = config_of(manifests)
    assert (config.unknown_keys(), config.leader_election.enabled) == ([], True)
    assert pod_of(manifests)["containers"][0]["securityContext"]["readOnlyRootFilesystem"]


async def test_go_groves_values_reach_where_they_belong():
    manifests = await chart.render(yaml.safe_load(GO_GROVE))

    config, pod = config_of(manifests), pod_of(manifests)
    assert config.unknown_keys() == []
    assert config.leader_election.lease_duration.total_seconds() == 90
    assert (
        load_environment(config).schedulers.backends["default-scheduler"].settings.gang_scheduling
    )
    images = {each["image"] for each in (*pod["initContainers"], *pod["containers"])}
    assert images == {config.startup.image} == {"example/grove@sha256:abc"}
    assert manifests["PriorityClass", pod["priorityClassName"]]["value"] == 999999550
    assert of_kind(manifests, "PodDisruptionBudget") == []
    assert ("Secret", "mine") in manifests
    assert config.server.webhooks.service_name == "other"

    exempt = [chart.ACCOUNT, *ALWAYS_EXEMPT, 'a"b<c']
    service = {"name": "other", "namespace": chart.HOME, "port": 8443}
    for hook in configurations.HOOKS:
        rendered = manifests[hook.kind.kind, hook.configuration]
        own = configurations.configuration(hook, "", lambda _: {"service": service}, exempt)
        assert without_spelling(rendered["webhooks"]) == without_spelling(own["webhooks"])
        assert "annotations" not in rendered["metadata"]

    (monitor,), (rule,) = (of_kind(manifests, k) for k in ("ServiceMonitor", "PrometheusRule"))
    labels = manifests["Service", "other"]["metadata"]["labels"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= labels.items()
    alerts = monitoring.ALERTS.read_text().replace('job="grove-operator"', 'job="other"')
    assert rule["spec"] == yaml.safe_load(alerts)
    dashboard = manifests["ConfigMap", "grove-operator-dashboard"]["data"]["grove.json"]
    assert dashboard == monitoring.DASHBOARD.read_text()


def without_spelling(webhooks):
    """helm writes a list in an expression with other spaces and escapes."""
    for condition in (each for hook in webhooks for each in hook.get("matchConditions", ())):
        condition["expression"] = re.sub(
            r'\[".*?"\]', lambda found: str(json.loads(found[0])), condition["expression"]
        )
    return webhooks


async def test_with_manual_certificates_the_secret_is_mounted_and_out_of_the_operators_reach():
    injected = {"cert-manager.io/inject-ca-from": "grove-system/grove"}
    manifests = await chart.render(
        {
            "config": {"server": {"webhooks": {"certProvisionMode": "manual"}}},
            "webhooks": {
                "podCliqueSetDefaultingWebhook": {"annotations": injected},
                "podCliqueSetValidationWebhook": {"annotations": injected},
            },
        }
    )

    (defaulting,) = of_kind(manifests, "MutatingWebhookConfiguration")
    assert defaulting["metadata"]["annotations"] == injected
    assert "caBundle" not in defaulting["webhooks"][0]["clientConfig"]
    assert pod_of(manifests)["volumes"][-1]["secret"] == {"secretName": chart.SECRET_NAME}
    assert of_kind(manifests, "Secret") == []
    evictions = manifests[EVICTIONS.kind.kind, EVICTIONS.configuration]
    assert evictions["metadata"]["annotations"] == injected
    rules = [rule for role in of_kind(manifests, "Role", "ClusterRole") for rule in role["rules"]]
    (rule,) = (rule for rule in rules if re.search("secrets|webhookconfig", str(rule)))
    assert rule["resourceNames"] == [EVICTIONS.configuration]


async def test_a_default_budget_and_node_signals_reach_the_operator():
    disruption = {"defaultBudget": {"maxUnavailable": "25%"}, "nodeSignals": []}

    given = config_of(await chart.render({"config": {"disruption": disruption}})).disruption

    assert (given.default_budget.max_unavailable, given.node_signals) == ("25%", [])
    assert config_of(await chart.render()).disruption == Disruption()


async def test_a_tag_of_digits_stays_as_it_is():
    manifests = await chart.render({"image": {"tag": 20261225}})

    assert pod_of(manifests)["containers"][0]["image"] == "grove-operator:20261225"


async def test_without_an_election_no_two_pods_ever_run():
    values = {"replicaCount": 3, "config": {"leaderElection": {"enabled": False}}}

    spec = (await chart.render(values))[OPERATOR]["spec"]

    assert (spec["replicas"], spec["strategy"]) == (1, {"type": "Recreate"})


LEAN = {"scheduler": {"profiles": []}}
LEVELS = [{"domain": "rack", "key": "rack"}]


@pytest.mark.parametrize(
    ("config", "resources"),
    [
        ({"network": {"autoMNNVLEnabled": True}}, "computedomains"),
        ({"topologyAwareScheduling": {"enabled": True}}, ""),
        (
            {"topologyAwareScheduling": {"enabled": True, "levels": LEVELS}},
            "clustertopologybindings",
        ),
        ({"scheduler": GANG_SCHEDULING}, "compositepodgroups podgroups workloads"),
    ],
    ids=["nvlink", "topology", "levels", "gangs"],
)
async def test_a_feature_brings_its_own_rights_and_none_to_secrets_or_roles(config, resources):
    granted = await rights({"config": LEAN | config})

    gained = granted - await rights({"config": LEAN})
    assert sorted({name.partition(".")[0] for _, name in gained}) == resources.split()
    assert not re.search(r"secrets|roles|rolebindings|serviceaccounts|\*", str(granted))


async def test_no_right_goes_with_a_scheduler_that_leaves_the_profiles():
    listed = {"scheduler": {"profiles": [{"name": "kai-scheduler"}, {"name": "volcano"}]}}

    assert await rights({"config": LEAN}) == await rights({"config": listed})


@pytest.mark.parametrize(
    ("values", "of_pods", "of_service"),
    [
        ({}, 10250, 9443),
        ({"hostNetwork": True}, 9443, 9443),
        ({"config": {"server": {"webhooks": {"port": 8443}}}}, 8443, 8443),
    ],
    ids=["open on private GKE", "not the kubelet's", "given"],
)
async def test_the_webhooks_port(values, of_pods, of_service):
    manifests = await chart.render(values)

    listening = pod_of(manifests)["containers"][0]["ports"][0]
    assert listening == {"name": "webhooks", "containerPort": of_pods}
    assert config_of(manifests).server.webhooks.port == of_pods
    assert manifests["Service", "grove-operator"]["spec"]["ports"][1]["port"] == of_service
    (defaulting,) = of_kind(manifests, "MutatingWebhookConfiguration")
    assert defaulting["webhooks"][0]["clientConfig"]["service"]["port"] == of_service
    assert pod_of(manifests).get("hostNetwork") == values.get("hostNetwork")


async def test_each_container_has_a_group_other_than_root_and_leaves_the_user_to_the_cluster():
    pod = pod_of(await chart.render())

    contexts = [each["securityContext"] for each in (*pod["initContainers"], *pod["containers"])]
    assert [each["runAsGroup"] for each in contexts] == [65532, 65532]
    assert not re.search("runAs(User|Group)", str(pod["securityContext"]))
    assert "runAsUser" not in str(contexts)


@pytest.mark.parametrize(("image", "known"), [("", True), ("busybox:1", False)])
async def test_only_the_operators_image_is_known_to_have_a_user(image, known):
    manifests = await chart.render({"config": {"startup": {"image": image}}})

    assert config_of(manifests).startup.non_root_image is known


@pytest.mark.parametrize(
    ("value", "place"),
    [
        ("replicaCount=-1", "replicaCount"),
        ("image.pullPolicy=Sometimes", "pullPolicy"),
        ("service.labels.version=1", "version"),
        ("config.network=null", "network"),
        ("config.server.webhooks.secretName=", "secretName"),
        ("config.logLevel=loud", "logLevel"),
        ("config.disruption.defaultBudget.maxUnavailable=true", "maxUnavailable"),
        ("config.server.webhooks.port=70000", "port"),
        ("config.leaderElection.leaseDuration=15sec", "leaseDuration"),
        ("config.scheduler.profiles[0].name=yunikorn", "name"),
    ],
)
async def test_a_bad_value_is_refused_by_name(value, place):
    result = await chart.helm("template", "grove", chart.CHART, f"--set={value}")

    assert result.code == 1
    assert re.search(rf"schema.*\b{place}\b", result.stderr, re.DOTALL)


async def test_the_values_for_kind_turn_gangs_on():
    manifests = await chart.render(yaml.safe_load((ROOT / "hack/kind-values.yaml").read_text()))

    assert config_of(manifests).scheduler.profiles[0].config == {"gangScheduling": True}
