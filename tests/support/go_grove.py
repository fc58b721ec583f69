"""A running set as Go Grove leaves it. None of our own decisions has a part in building it."""

from grove.api import kinds
from grove.backends.kai.objects import POD_GROUP

GENERATION = "gogeneration"
_API = "grove.io/v1alpha1"
_OF_SET = {"app.kubernetes.io/managed-by": "grove-operator", "app.kubernetes.io/part-of": "app"}


def _pod_spec(image, env=()):
    """With what Go's types and webhook add."""
    container = {
        "name": "main",
        "image": image,
        "resources": {},
        "ports": [{"containerPort": 80, "protocol": "TCP"}],
        **({"env": list(env)} if env else {}),
    }
    return {
        "containers": [container],
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 30,
    }


def _label(name, label):
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['{label}']"}}}


_GROUP_VARIABLES = [
    _label("GROVE_PCSG_NAME", "grove.io/podcliquescalinggroup"),
    {"name": "GROVE_PCSG_TEMPLATE_NUM_PODS", "value": "2"},
    _label("GROVE_PCSG_INDEX", "grove.io/podcliquescalinggroup-replica-index"),
]
_SIZES = {"web": 2, "leader": 1, "worker": 1}


def as_written(web="m:1", worker="m:1", **spec):
    """The manifest in the user's repository."""
    images = {"web": web, "leader": "m:1", "worker": worker}
    cliques = [
        {
            "name": name,
            "labels": {"role": name},
            "spec": {
                "replicas": _SIZES[name],
                "minAvailable": 1,
                "podSpec": {
                    "containers": [
                        {"name": "main", "image": image, "ports": [{"containerPort": 80}]}
                    ]
                },
                **({"startsAfter": ["leader"]} if name == "worker" else {}),
            },
        }
        for name, image in images.items()
    ]
    template = {
        "cliques": cliques,
        "cliqueStartupType": "CliqueStartupTypeExplicit",
        "podCliqueScalingGroups": [
            {"name": "g", "cliqueNames": ["leader", "worker"], "replicas": 2}
        ],
    }
    return {
        "apiVersion": _API,
        "kind": "PodCliqueSet",
        "metadata": {"name": "app", "labels": {"kai.scheduler/queue": "default-queue"}},
        "spec": {"replicas": 1, "template": template, **spec},
    }


def as_stored(**changes):
    manifest = as_written(**changes)
    manifest["metadata"]["finalizers"] = ["grove.io/podcliqueset.grove.io"]
    manifest["spec"]["template"] |= {
        "terminationDelay": "4h0m0s",
        "headlessServiceConfig": {"publishNotReadyAddresses": True},
    }
    for clique in manifest["spec"]["template"]["cliques"]:
        image = clique["spec"]["podSpec"]["containers"][0]["image"]
        clique["spec"] |= {"podSpec": _pod_spec(image), "roleName": clique["name"]}
    return manifest | {"status": {"observedGeneration": 1, "currentGenerationHash": GENERATION}}


class Leftovers:
    """`objects` holds kind, manifest and the owner's kind and name, each owner before its own.

    The frontend was scaled in, which left index 1 empty, and the group was scaled out to three.
    """

    def __init__(self, *, epochs=False, scheduler="default-scheduler"):
        self.objects, self._scheduler, self._listed = [], scheduler, {}
        scaled = [f"app-0-1700-g-{j}" for j in (1, 2)] if epochs else ["app-0-g-0", "app-0-g-1"]
        self.gangs = ["app-0-1600" if epochs else "app-0", *scaled]
        home = {"grove.io/podcliqueset-replica-index": "0"}
        of_set = kinds.SET, "app"

        self._clique("web", "app-0-web", home | {"grove.io/podgang": self.gangs[0]}, of_set, [0, 2])
        spec = {"replicas": 3, "minAvailable": 1, "cliqueNames": ["leader", "worker"]}
        self._add(kinds.GROUP, "app-0-g", "pcs-podcliquescalinggroup", home, spec, of_set)
        for index, gang in enumerate(self.gangs):
            place = home | {
                "grove.io/podgang": gang,
                "grove.io/podcliquescalinggroup": "app-0-g",
                "grove.io/podcliquescalinggroup-replica-index": str(index),
                **({"grove.io/base-podgang": "app-0"} if index and not epochs else {}),
            }
            for role in "leader", "worker":
                self._clique(role, f"app-0-g-{index}-{role}", place, (kinds.GROUP, "app-0-g"), [0])
        for gang in self.gangs:
            own = {"grove.io/scheduler-name": scheduler} | (home if epochs else {})
            self._add(kinds.GANG, gang, "podgang", own, {"podgroups": self._listed[gang]}, of_set)
            if scheduler == "kai-scheduler":
                leaves = [{"name": each["name"], "minMember": 1} for each in self._listed[gang]]
                spec = {"minMember": len(leaves), "queue": "default-queue", "subGroups": leaves}
                self._add(POD_GROUP, gang, "podgang", own, spec, (kinds.GANG, gang))
        selector = _OF_SET | home
        spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
        self._add(kinds.SERVICE, "app-0", "pcs-headless-service", home, spec, of_set)

    def find(self, name):
        return next(
            manifest for _, manifest, _ in self.objects if manifest["metadata"]["name"] == name
        )

    def _clique(self, role, name, place, owner, indices):
        member, gang = role != "web", place["grove.io/podgang"]
        own = place | {"role": role, "grove.io/pod-template-hash": f"go{role}"}
        component = "pcsg-podclique" if member else "pcs-podclique"
        pod_spec = _pod_spec("m:1", _GROUP_VARIABLES if member else ())
        spec = {"roleName": role, "replicas": len(indices), "minAvailable": 1, "podSpec": pod_spec}
        spec |= {"startsAfter": [name.replace("worker", "leader")]} if role == "worker" else {}
        self._add(kinds.CLIQUE, name, component, own, spec, owner)
        for index in indices:
            numbered = {"grove.io/podclique": name, "grove.io/podclique-pod-index": str(index)}
            spec = pod_spec | {
                "hostname": f"{name}-{index}",
                "subdomain": "app-0",
                "schedulerName": self._scheduler,
                "nodeName": "rack0-node0",
            }
            self._add(
                kinds.POD,
                f"{name}-go{index}",
                component,
                own | numbered,
                spec,
                (kinds.CLIQUE, name),
            )
        references = [{"namespace": "demo", "name": f"{name}-go{index}"} for index in indices]
        self._listed.setdefault(gang, []).append(
            {"name": name, "minReplicas": 1, "podReferences": references}
        )

    def _add(self, kind, name, component, own_labels, spec, owner):
        common = _OF_SET | {"app.kubernetes.io/component": component}
        if component != "podgang":
            common["app.kubernetes.io/name"] = own_labels.get("grove.io/podclique", name)
        metadata = {"name": name, "labels": common | own_labels}
        if kind in (kinds.CLIQUE, kinds.GROUP):
            metadata["finalizers"] = [f"grove.io/{kind.kind.lower()}.grove.io"]
        manifest = {
            "apiVersion": kind.api_version,
            "kind": kind.kind,
            "metadata": metadata,
            "spec": spec,
        }
        self.objects.append((kind, manifest | _status(kind, spec, own_labels), owner))


def _status(kind, spec, own_labels):
    """Healthy for years, except for a stale flag on the group."""
    if kind not in (kinds.CLIQUE, kinds.GROUP):
        return {}
    then, size = "2020-01-01T00:00:00Z", spec["replicas"]
    progress = {
        "updateStartedAt": then,
        "updateEndedAt": then,
        "podCliqueSetGenerationHash": GENERATION,
    }
    status = {"observedGeneration": 1, "currentPodCliqueSetGenerationHash": GENERATION}
    status |= dict.fromkeys(("replicas", "scheduledReplicas", "updatedReplicas"), size)
    conditions = {"MinAvailableBreached": "False"}
    if kind == kinds.CLIQUE:
        progress["podTemplateHash"] = own_labels["grove.io/pod-template-hash"]
        status |= {"readyReplicas": size, "currentPodTemplateHash": progress["podTemplateHash"]}
        status["scheduleGatedReplicas"] = 0
        conditions["PodCliqueScheduled"] = "True"
    else:
        status["availableReplicas"] = size
        progress |= {"updatedPodCliquesCount": 6, "totalPodCliquesCount": 6}
        conditions["GangTerminationInProgress"] = "True"
    status["conditions"] = [
        {"type": type_, "status": value, "reason": "Go", "message": "", "lastTransitionTime": then}
        for type_, value in conditions.items()
    ]
    # An update recreates the members of a group, so they have no record of it.
    is_member = "grove.io/podcliquescalinggroup" in own_labels
    return {"status": status | ({} if is_member else {"updateProgress": progress})}


def owned_by(manifest, kind, name, uid):
    reference = {"apiVersion": kind.api_version, "kind": kind.kind, "name": name, "uid": uid}
    references = [reference | {"controller": True, "blockOwnerDeletion": True}]
    return manifest | {"metadata": manifest["metadata"] | {"ownerReferences": references}}
