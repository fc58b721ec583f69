"""The Workload API of each release, and a way to serve it from a control plane that has none."""

import json
from typing import NamedTuple

from grove.api.core import GROUP_FIELDS
from grove.backends.workload.api import COMPOSITE, KINDS, pod_group_kind, workload_kind
from grove.sandbox import stand_ins
from tests.support.proxy import Verbatim

_CARRIER = "test.grove.io/pod-fields"
STAND_IN_GROUPS = sorted({f"{kind.version}.test.grove.io" for kind in KINDS})


class Release(NamedTuple):
    minor: int
    kinds: tuple

    def __str__(self):
        return f"1.{self.minor}" + ("-composite" if COMPOSITE in self.kinds else "")

    @property
    def workload(self):
        return self.kinds[0]


V135 = Release(35, (workload_kind("v1alpha1"),))
V136 = Release(36, (workload_kind("v1alpha2"), pod_group_kind("v1alpha2")))
V137 = Release(37, (workload_kind("v1beta1"), pod_group_kind("v1beta1")))
V137_COMPOSITE = Release(37, (*V137.kinds, COMPOSITE))


def is_native(sandbox):
    """Whether the control plane has a Workload API of its own."""
    return sandbox.control_plane.minor_version >= V135.minor


def published_schemas(test_data, release):
    """By the last part of its name, each definition that Kubernetes publishes, self-contained."""
    (file,) = test_data.glob(f"openapi/k8s-1.{release.minor}-*.json")
    definitions = json.loads(file.read_text())["definitions"]

    def inlined(schema):
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            return {"type": "object"} if name.endswith("ObjectMeta") else inlined(definitions[name])
        kept = {key: schema[key] for key in ("type", "format", "required") if key in schema}
        if "properties" in schema:
            kept["properties"] = {k: inlined(v) for k, v in schema["properties"].items()}
        return kept | ({"items": inlined(schema["items"])} if "items" in schema else {})

    return {name.rpartition(".")[2]: inlined(schema) for name, schema in definitions.items()}


class Emulation(Verbatim):
    """For the proxy: the kinds are stored as CRDs, and a pod's reference as an annotation."""

    def __init__(self, release):
        self.keeps_references = True
        self._release = release
        self._versions = {k.api_version: self.stored_as(k).api_version for k in release.kinds}

    def stored_as(self, kind):
        return kind._replace(api_version=f"{kind.version}.test.grove.io/{kind.version}")

    def definitions(self, test_data):
        published = test_data and self._release.minor < 37
        for kind in self._release.kinds:
            crd = stand_ins.definition(self.stored_as(kind), "Namespaced")
            if published:
                schema = published_schemas(test_data, self._release)[kind.kind]
                crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = schema
            yield crd

    def url(self, url):
        for served, stored in self._versions.items():
            url = url.replace(f"/apis/{served}/", f"/apis/{stored}/")
        return url

    def request(self, url, body):
        for served, stored in self._versions.items():
            body = body.replace(f'"{served}"'.encode(), f'"{stored}"'.encode())
        if "/pods?" not in url or not body or not self.keeps_references:
            return body
        pod = json.loads(body)
        if fields := {key: pod["spec"].pop(key) for key in GROUP_FIELDS if key in pod["spec"]}:
            pod["metadata"]["annotations"][_CARRIER] = json.dumps(fields)
        return json.dumps(pod).encode()

    def response(self, body):
        if _CARRIER.encode() not in body:
            return body
        document = json.loads(body)
        for pod in document.get("items") or [document.get("object", document)]:
            pod["spec"] |= carried(pod)
        return json.dumps(document).encode()


def carried(pod):
    return json.loads(pod["metadata"].get("annotations", {}).get(_CARRIER, "{}"))
