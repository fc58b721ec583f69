"""Shows a trial's replicas only what is the trial's, so that many can share a control plane."""

import json
import re
from urllib.parse import urlencode

from grove.webhooks.configurations import EVICTIONS
from tests.chaos import nodes
from tests.chaos.webhooks import configuration_name
from tests.support.proxy import Verbatim

_COLLECTION = re.compile(r"(/api/v1|/apis/[^/]+/[^/]+)/(\w+)\?")
_CLUSTER_SCOPED = re.compile(
    r"customresource|priorityclass|clustertopolog|topolog|queue|node|namespace|persistentvolumes"
    r"|storageclass|deviceclass|resourceslice|resourceflavor|workloadpriority|validatingwebhook"
)


class Isolation(Verbatim):
    def __init__(self, namespace, story):
        self._namespace, self._has_nodes = namespace, bool(story.nodes)
        self._evictions = configuration_name(namespace, EVICTIONS.configuration)
        self._selectors = {"namespaces": {"fieldSelector": f"metadata.name={namespace}"}}
        if self._has_nodes:
            self._selectors["nodes"] = {"labelSelector": f"{nodes.OWNER}={namespace}"}
        self.on_drained_node = story.on_drained_node
        """The hostnames that start there. If there are none, a new pod may get any node."""

    def url(self, url):
        url = url.replace(EVICTIONS.configuration, self._evictions)
        if (match := _COLLECTION.match(url)) is None:
            return url
        if selector := self._selectors.get(match[2]):
            return f"{url}&{urlencode(selector)}"
        if _CLUSTER_SCOPED.match(match[2]):
            return url
        return f"{match[1]}/namespaces/{self._namespace}{url[match.end(1) :]}"

    def request(self, url, body):
        """Keeps the pods on the trial's nodes, as the admission plugin PodNodeSelector would.

        A selector in the template would give each trial other hashes.
        """
        if not (self._has_nodes and body and url.partition("?")[0].endswith("/pods")):
            return body
        pod, selector = json.loads(body), {nodes.OWNER: self._namespace}
        if self.on_drained_node:
            is_there = pod["spec"]["hostname"] in self.on_drained_node
            selector[nodes.POOL] = (nodes.DRAINED if is_there else nodes.OTHER).pool
        pod["spec"].setdefault("nodeSelector", {}).update(selector)
        pod["spec"]["tolerations"] = [{"key": nodes.OWNER, "operator": "Exists"}]
        return json.dumps(pod).encode()

    def response(self, body):
        return body.replace(self._evictions.encode(), EVICTIONS.configuration.encode())
