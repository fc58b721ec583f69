"""One set over time, under the operator's real reconciles and with no API server.

The simulation plays the user, the scheduler and the kubelet. A pod with the image tag `broken`
cannot be pulled, one with `crashing` crashes, and one with `huge` finds no node.
"""

from grove.api import kinds, labels
from grove.insight.snapshot import Snapshot
from grove.offline.driver import Refusal
from grove.plan.core.keys import Replica
from grove.plan.core.pod_specs import REQUIRED
from grove.plan.core.writes import Create, annotating
from grove.plan.workload import startup
from grove.runtime.objects import Key, key_of
from grove.sandbox import nodes
from tests.support.harness import RECONCILERS, Harness
from tests.support.views import ENVIRONMENT, seconds

GRACE = 30
"""Seconds that a deleted pod has to stop, by default."""

_UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
_NO_IMAGE = {"name": "main", "state": {"waiting": {"reason": "ImagePullBackOff"}}}
_CLUSTER_SCOPED = (
    kinds.BINDING,
    kinds.NODE,
    kinds.NAMESPACE,
    kinds.PRIORITY_CLASS,
    kinds.VOLUME,
    kinds.STORAGE_CLASS,
)
_NODES = ["node", *(f"spare-{number}" for number in range(15))]
"""One rack. Pods are bound to the first that admits them, so placement finds the others free."""


def _vast_node(name):
    usual = nodes.node(0)
    return {
        "metadata": {"name": name, "labels": usual["metadata"]["labels"]},
        "status": {"allocatable": dict.fromkeys(usual["status"]["allocatable"], "1P")},
    }


def matches(node, term):
    """Whether a node meets a node selector term."""
    found = node.metadata.labels | {"metadata.name": node.metadata.name}
    return all(
        (found.get(each["key"]) in each.get("values", [None])) == (each["operator"] != "NotIn")
        for each in (*term.get("matchExpressions", ()), *term.get("matchFields", ()))
    )


def admits(node, pod):
    """Whether a node's cordon, taints and labels let a pod in."""
    tolerated = {toleration.key for toleration in pod.spec.tolerations}
    taints = (t for t in node.spec.taints if t.effect == "NoSchedule" and t.key not in tolerated)
    required = (pod.spec.affinity or {}).get("nodeAffinity", {}).get(REQUIRED, {})
    is_open = not (node.spec.unschedulable or any(taints))
    return is_open and any(matches(node, t) for t in required.get("nodeSelectorTerms", [{}]))


class Simulation:
    def __init__(self, manifest, environment=ENVIRONMENT, harness=None, without_triggers=()):
        """Several sets can share one `harness`. Without one, there is room for all."""
        self.harness = harness or Harness(environment, without_triggers)
        for name in () if harness else _NODES:
            self.harness.cluster.create(kinds.NODE, _vast_node(name))
        self.name = manifest["metadata"]["name"]
        self.key = Key("demo", self.name)
        self.fits = lambda pod: not self.image_of(pod).endswith(":huge")
        self.node_names = lambda pod: _NODES
        """The nodes that the scheduler tries for a pod, in order."""
        self.starts = lambda pod: True
        self.stops = lambda pod: True
        self.admit = lambda write: write
        """Stands for the API server's admission. It may change a write, or raise `Refusal`."""
        self.before_write = self.after_write = lambda write: None
        self._cluster = self.harness.cluster
        self.harness.sets[self.key] = self
        self.add(kinds.SET, manifest)

    # What there is.

    @property
    def now(self):
        return self.harness.now

    @now.setter
    def now(self, time):
        self.harness.now = time

    @property
    def environment(self):
        return self.harness.view.environment

    @environment.setter
    def environment(self, environment):
        self.harness.view.set_environment(environment)

    @property
    def writes(self):
        return self.harness.writes

    @property
    def changes(self):
        return self._cluster.version

    @property
    def pcs(self):
        return self.get(kinds.SET, self.name)

    @property
    def resolved(self):
        return self.harness.context.sets.get(self.key)

    def all(self, kind):
        """The objects of a kind, without those that are labelled for another set."""
        objects = self._cluster.stores[kind]
        return [o for o in objects if o.metadata.labels.get(labels.PART_OF, self.name) == self.name]

    def get(self, kind, name):
        store = self._cluster.stores[kind]
        if found := store.get(Key("demo", name)) or store.get(Key("", name)):
            return found
        raise LookupError(f"there is no {kind.kind} {name}")

    def names(self, kind):
        return sorted(obj.metadata.name for obj in self.all(kind))

    def manifest(self, kind, name):
        return self._cluster.manifest(kind, self.get(kind, name))

    def manifests(self, kind):
        return {obj.metadata.name: self._cluster.manifest(kind, obj) for obj in self.all(kind)}

    def pods(self, prefix=""):
        """Those that are not terminating, by hostname."""
        pods = sorted(self.all(kinds.POD), key=lambda pod: pod.spec.hostname)
        present = (pod for pod in pods if not pod.metadata.terminating)
        return {pod.spec.hostname: pod for pod in present if pod.spec.hostname.startswith(prefix)}

    def gated(self):
        return [hostname for hostname, pod in self.pods().items() if pod.gated]

    def released(self):
        return [hostname for hostname, pod in self.pods().items() if not pod.gated]

    def selected_by(self, selector):
        """The hostnames of the pods that a label selector such as `a=b,c=d,!e` matches."""
        terms = (term.partition("=") for term in selector.split(","))
        wanted = {key.removeprefix("!"): value or None for key, _, value in terms}
        pods = ((name, pod.metadata.labels) for name, pod in self.pods().items())
        return [name for name, own in pods if all(own.get(k) == v for k, v in wanted.items())]

    def published(self):
        """The hostnames that DNS has, each as often as it has an address."""
        selectors = [service.spec["selector"].items() for service in self.all(kinds.SERVICE)]
        running = (pod for pod in self.all(kinds.POD) if pod.scheduled and not pod.finished)
        selected = (p for p in running if any(s <= p.metadata.labels.items() for s in selectors))
        return sorted(pod.spec.hostname for pod in selected)

    def serving(self):
        """The hostnames of the pods that are labelled as serving, terminating ones too."""
        labelled = (p for p in self.all(kinds.POD) if "grove.io/serving" in p.metadata.labels)
        return sorted(pod.spec.hostname for pod in labelled)

    def variables(self, hostname):
        """The variables of a pod's first container, as its kubelet would resolve them."""
        found = self.pods()[hostname].metadata.labels

        def resolve(variable):
            path = variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
            return found.get(path.split("'")[1]) if path else variable["value"]

        return {v["name"]: resolve(v) for v in self.pod_spec(hostname)["containers"][0]["env"]}

    def pod_spec(self, hostname):
        return self._cluster.manifest(kinds.POD, self.pods()[hostname])["spec"]

    def uids(self, prefix=""):
        return {name: pod.metadata.uid for name, pod in self.pods(prefix).items()}

    def replaced_since(self, uids):
        now = self.uids()
        return [name for name, uid in uids.items() if now.get(name) != uid]

    def image_of(self, pod):
        return self._cluster.manifest(kinds.POD, pod)["spec"]["containers"][0]["image"]

    def tags(self, prefix=""):
        return [self.image_of(pod).partition(":")[2] for pod in self.pods(prefix).values()]

    def snapshot(self):
        """The set as a command would read it."""
        parts = (kinds.GROUP, kinds.CLIQUE, kinds.GANG, kinds.POD, kinds.REVISION)
        return Snapshot(self.pcs, *map(self.all, parts))

    def pods_of(self, clique):
        return self.harness.view.pods_of(clique)

    def gang(self, key):
        return self.harness.view.gang(self.resolved, key)

    def set_replica(self, replica):
        return self.harness.view.set_replica(self.resolved, replica)

    def termination_plan(self, replica):
        reconciler = self.harness.queues[RECONCILERS["termination"]].reconciler
        return reconciler.plan(self.resolved, replica)

    def says(self, type_, kind=kinds.SET, name=None):
        condition = self.get(kind, name or self.name).status.condition(type_)
        return condition and (condition.status, condition.reason)

    def progress(self, kind=kinds.SET, name=None):
        """The condition Progressing as "reason: message". It must be of the current generation."""
        obj = self.get(kind, name or self.name)
        condition = obj.status.condition("Progressing")
        assert condition.observed_generation == obj.metadata.generation
        return f"{condition.reason}: {condition.message}"

    def notices(self):
        return [write.notice for write in self.writes if getattr(write, "notice", None)]

    def events(self, reason):
        """The messages of the Events that reconciles recorded, apart from those about writes."""
        return [event.message for event in self.harness.events if event.reason == reason]

    # What users do.

    def apply(self, manifest):
        stored = self.manifest(kinds.SET, self.name)
        self._cluster.replace(kinds.SET, self.pcs, stored | {"spec": manifest["spec"]})
        return self

    def scale(self, kind, name, replicas):
        return self.patch(kind, name, {"spec": {"replicas": replicas}})

    def add(self, kind, manifest):
        namespace = {} if kind in _CLUSTER_SCOPED else {"namespace": "demo"}
        self._cluster.create(kind, manifest | {"metadata": namespace | manifest["metadata"]})
        return self

    def patch(self, kind, name, patch):
        self._cluster.patch(kind, self.get(kind, name), patch)
        return self

    def delete(self, kind, name):
        """A bound pod lingers, and what a deleted object owned goes too."""
        self._cluster.delete(kind, self.get(kind, name))
        return self

    def remove(self, kind, name):
        """The object goes at once, and the garbage collector is late for what it owned."""
        self._cluster.remove(kind, self.get(kind, name), cascade=False)
        return self

    def wait(self, count):
        self.now += seconds(count)
        return self

    def refuse(self, is_refused):
        """Makes admission refuse to create an object if `is_refused(kind, manifest)`."""

        def admit(write):
            if isinstance(write, Create) and is_refused(write.kind, write.manifest):
                raise Refusal("exceeded quota")
            return write

        self.admit = admit
        return self

    def evict(self, hostname):
        """Returns the refusal, or None."""
        return self.harness.evict(key_of(self.pods()[hostname])).refusal

    def cordon(self, *names, on=True):
        for name in names:
            self.patch(kinds.NODE, name, {"spec": {"unschedulable": on}})
        return self

    def drain(self, *names):
        """Cordons the nodes, and tries each eviction once. Returns the refusals by hostname."""
        pods = self.cordon(*names).pods().items()
        refusals = {name: self.evict(name) for name, pod in pods if pod.spec.node_name in names}
        return {name: refusal for name, refusal in refusals.items() if refusal}

    def ask_to_move(self, *hostnames):
        names = ",".join(self.pods()[hostname].metadata.name for hostname in hostnames)
        return self.patch(kinds.SET, self.name, annotating({labels.MOVE: names or None}))

    # What nodes do.

    def lose(self, *hostnames):
        for hostname in hostnames:
            self.remove(kinds.POD, self.pods()[hostname].metadata.name)
        return self

    def crash(self, hostname, *, recovers=False, times=1):
        container = {"restartCount": times, "lastState": {"terminated": {"exitCode": 1}}}
        return self._set_pod_status(self.pods()[hostname], ready=recovers, **container)

    def fail(self, hostname):
        name = self.pods()[hostname].metadata.name
        return self.patch(kinds.POD, name, {"status": {"phase": "Failed"}})

    def unready(self, *hostnames):
        """The pods fail their readiness probes."""
        for hostname in hostnames:
            self._set_pod_status(self.pods()[hostname], ready=False, started=True)
        return self

    def heal(self, hostname):
        return self._set_pod_status(self.pods()[hostname], ready=True)

    def node_step(self, pod):
        """One step in the life of a pod."""
        name = pod.metadata.name
        if pod.metadata.terminating:
            if self.stops(pod):
                self.remove(kinds.POD, name)
        elif not pod.scheduled:
            if not pod.gated and self.fits(pod) and (node := self._node_for(pod)):
                self.patch(kinds.POD, name, {"spec": {"nodeName": node}, "status": None})
            elif not (pod.gated or pod.unschedulable):
                self.patch(kinds.POD, name, {"status": {"conditions": [_UNSCHEDULABLE]}})
        elif pod.status.phase == "Pending" and not startup.is_waiting(pod):
            self._start(pod)

    def _node_for(self, pod):
        stored = (
            (n, self._cluster.stores[kinds.NODE].get(Key("", n))) for n in self.node_names(pod)
        )
        return next((name for name, node in stored if node is None or admits(node, pod)), None)

    def _start(self, pod):
        tag = self.image_of(pod).partition(":")[2]
        if tag == "broken" and not pod.containers:
            self.patch(kinds.POD, pod.metadata.name, {"status": {"containerStatuses": [_NO_IMAGE]}})
        elif tag == "crashing":
            self.crash(pod.spec.hostname)
        elif tag != "broken" and self.starts(pod):
            self._set_pod_status(pod, ready=True)

    def _set_pod_status(self, pod, /, *, ready, **container):
        since = self.now.isoformat()
        status = {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": str(ready), "lastTransitionTime": since}],
            "containerStatuses": [{"name": "main", "ready": ready} | container],
        }
        return self.patch(kinds.POD, pod.metadata.name, {"status": status})

    # What the operator does.

    def run(self, reconciler, key=None, limit=None):
        """One reconcile, of the set, of an object by its name, or of a set replica by its index."""
        if isinstance(key, int):
            key = Replica(*self.key, key)
        elif not isinstance(key, tuple):
            key = Key("demo", key or self.name)
        self.harness.run(reconciler, key, limit)
        return self

    def round(self, *, without=(), chance=None):
        return self.harness.round(without=without, chance=chance)

    def settle(self, *, without=()):
        self.harness.settle(without=without)
        return self

    def restart(self):
        self.harness.restart()
        return self
