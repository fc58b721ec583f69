"""The admission server on loopback, sent what no API server would send."""

import base64
import json
import ssl
from contextlib import asynccontextmanager

import aiohttp
import pytest
from hypothesis import given
from hypothesis import strategies as st

from grove.sandbox.control_plane import free_port
from grove.webhooks import WebhookError, protocol
from grove.webhooks.admission.authorizer import Authorizer
from grove.webhooks.admission.edits import BindingAdmission, SetAdmission
from grove.webhooks.certs import pki, tls
from grove.webhooks.configurations import AUTHORIZER, BINDINGS, DEFAULTING, VALIDATION
from grove.webhooks.server import MAX_BODY, serving
from tests.support.manifests import chat, clique, pcs, pod_spec
from tests.support.proxy import Fault
from tests.support.views import ENVIRONMENT, NothingStored

HOST = "127.0.0.1"
SOUND = pcs(clique("w"))


def review(obj=SOUND, **request):
    kind = {"group": "grove.io", "version": "v1alpha1", "kind": "PodCliqueSet"}
    fields = {
        "uid": "u",
        "kind": kind,
        "operation": "CREATE",
        "namespace": "default",
        "object": obj,
    }
    envelope = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
    return json.dumps(envelope | {"request": fields | request}).encode()


def nested(levels):
    deep = b'{"a":' * levels + b"1" + b"}" * levels
    return review(pcs(clique("w", podSpec=pod_spec(affinity="DEEP")))).replace(b'"DEEP"', deep)


@asynccontextmanager
async def caller(handlers, context):
    """Yields a function that posts a body, trusting one certificate."""
    port = free_port()

    async def post(body, trusted, path=VALIDATION.path, content_type="application/json"):
        options = {"headers": {"Content-Type": content_type}, "data": body}
        options["ssl"] = ssl.create_default_context(cadata=trusted.decode())
        async with (
            aiohttp.ClientSession() as session,
            session.post(f"https://{HOST}:{port}{path}", **options) as response,
        ):
            answer = await response.json()
        assert (answer["apiVersion"], answer["kind"]) == ("admission.k8s.io/v1", "AdmissionReview")
        return response.status, answer["response"]

    async with serving(handlers, HOST, port, context, is_configured=lambda _: True):
        yield post


@pytest.fixture
async def post(proxied_client):
    async def crash(request):
        raise KeyError("a bug")

    sets = SetAdmission(NothingStored(ENVIRONMENT), proxied_client)
    handlers = {
        DEFAULTING.path: sets.default,
        VALIDATION.path: sets.validate,
        AUTHORIZER.path: Authorizer(proxied_client, []).authorize,
        BINDINGS.path: BindingAdmission(NothingStored(ENVIRONMENT)).validate,
        "/crash": crash,
    }
    context, certificate = tls.self_signed(HOST)
    async with caller(handlers, context) as send:
        yield lambda body, **options: send(body, certificate, **options)
        assert await send(review(), certificate) == (200, {"uid": "u", "allowed": True})


async def in_chunks(size):
    for _ in range(size // 2**20 + 1):
        yield b" " * 2**20


BAD_REQUESTS = {
    "empty": (lambda: b"", 400, 400, "the body is empty"),
    "cut short": (lambda: review()[:-9], 400, 400, "cannot be read as JSON"),
    "not UTF-8": (lambda: review().decode().encode("utf-16"), 400, 400, "cannot be read as JSON"),
    "a list": (lambda: b"[]", 400, 400, "not an AdmissionReview"),
    "a bare set": (lambda: json.dumps(SOUND).encode(), 400, 400, "not an AdmissionReview"),
    "no UID": (lambda: review(uid=None), 400, 400, "uid: should be a valid string"),
    "oversized": (lambda: b" " * (MAX_BODY + 1), 413, 413, "larger than the limit of 7340032"),
    "endless": (lambda: in_chunks(MAX_BODY), 413, 413, "larger than the limit of 7340032"),
    "all brackets": (lambda: b"[" * 100_000, 400, 400, "cannot be read as JSON"),
    "old version": (lambda: review().replace(b'io/v1"', b'io/v1beta1"'), 200, 400, "only an"),
    "odd operation": (lambda: review(operation="PATCH"), 200, 400, "operation: should be"),
    "odd namespace": (lambda: review(namespace="a/b"), 200, 400, "namespace:"),
    "other kind": (lambda: review(kind={"version": "v1", "kind": "Pod"}), 200, 400, "not a Pod"),
    "no object": (lambda: review(None), 200, 400, "CREATE needs an object"),
    "no old object": (lambda: review(operation="UPDATE"), 200, 400, "and an oldObject"),
    "no spec": (lambda: review({"metadata": {}}), 200, 400, "spec: is required"),
    "wrong type": (lambda: review(pcs(replicas="x")), 200, 400, "spec.replicas: must be a whole"),
    "deep": (lambda: nested(150), 200, 422, "nested more than 32 levels"),
    "deeper": (lambda: nested(10_000), 200, 422, "nested more than 32 levels"),
    "abyssal": (lambda: nested(1_000_000), 400, 400, "nested more than 200 levels"),
    "crowded": (lambda: review(pcs(*[{}] * 10**6)), 200, 422, "cliques: has 1000000 entries"),
    "many owners": (
        lambda: review(pcs(metadata={"ownerReferences": [{}] * 10**6})),
        200,
        422,
        "metadata: has more than 50000 fields",
    ),
    "heavy": (
        lambda: review(pcs(clique("w", podSpec=pod_spec("x" * 3_000_000)))),
        200,
        422,
        "and the limit is 1048576",
    ),
}


@pytest.mark.filterwarnings("ignore:Sending a large body")
@pytest.mark.parametrize(("body", "http", "code", "cause"), BAD_REQUESTS.values(), ids=BAD_REQUESTS)
async def test_a_bad_request_is_refused_with_its_cause_and_the_server_carries_on(
    post, proxy, body, http, code, cause
):
    status, response = await post(body())
    _, defaulted = await post(body(), path=DEFAULTING.path)

    assert (status, response["allowed"], response["status"]["code"]) == (http, False, code)
    assert cause in response["status"]["message"]
    assert response["uid"] == ("u" if http == 200 else "")
    assert "patch" not in defaulted
    assert defaulted.get("status", {}).get("code") != 500
    assert proxy.requests == [], "refusing it must cost the API server nothing"


@pytest.mark.parametrize(
    ("kind", "spec", "cause"),
    [
        ("PodCliqueSet", {}, "admits a ClusterTopologyBinding, not a PodCliqueSet"),
        ("ClusterTopologyBinding", {"levels": [{"domain": 1}]}, "levels[0].key: is required"),
    ],
)
async def test_what_is_no_binding_is_refused_with_its_cause(post, kind, spec, cause):
    body = review({"spec": spec}, kind={"group": "grove.io", "version": "v1alpha1", "kind": kind})

    _, answer = await post(body, path=BINDINGS.path)

    assert cause in answer["status"]["message"]


async def test_another_content_type_is_refused(post):
    status, response = await post(review(), content_type="application/yaml")

    assert (status, response["status"]["message"]) == (415, "send application/json")


async def test_a_bug_refuses_only_the_request_that_met_it(post):
    status, response = await post(review(), path="/crash")

    assert (status, response["uid"], response["status"]["code"]) == (200, "u", 500)


async def test_deleting_a_set_and_changing_only_its_finalizers_are_never_judged(post):
    invalid = pcs()
    held = invalid | {"metadata": {"name": "app", "finalizers": ["test.io/hold"]}}

    for body in (
        review(None, operation="DELETE", oldObject=invalid),
        review(invalid, operation="UPDATE", oldObject=held),
    ):
        for path in DEFAULTING.path, VALIDATION.path:
            assert await post(body, path=path) == (200, {"uid": "u", "allowed": True})


async def test_defaulting_only_adds_and_a_second_call_adds_nothing(post):
    manifest = chat()
    manifest["spec"]["template"]["cliques"][0]["spec"]["podSpec"]["fromTheFuture"] = {"a": None}

    _, response = await post(review(manifest), path=DEFAULTING.path)

    assert response["patchType"] == "JSONPatch"
    for step in json.loads(base64.b64decode(response["patch"])):
        *parents, key = step["path"].split("/")[1:]
        holder = manifest
        for parent in parents:
            holder = holder[int(parent) if isinstance(holder, list) else parent]
        assert (step["op"], key in holder) == ("add", False)
        holder[key] = step["value"]
    assert "patch" not in (await post(review(manifest), path=DEFAULTING.path))[1]


async def test_the_authorizer_allows_connections_and_refuses_what_it_cannot_decide(post, proxy):
    proxy.faults = [Fault("GET", "podcliquesets", status=500, body=b"etcd is down", times=99)]
    child = {"metadata": {"name": "c", "labels": {"app.kubernetes.io/part-of": "app"}}}

    _, connect = await post(review(None, operation="CONNECT"), path=AUTHORIZER.path)
    _, unreadable = await post(review({"metadata": 1}), path=AUTHORIZER.path)
    _, undecided = await post(review(child), path=AUTHORIZER.path)

    assert connect["allowed"]
    assert unreadable["status"]["code"] == 400
    assert undecided["status"]["code"] == 500
    assert "etcd is down" in undecided["status"]["message"]


def test_warnings_fit_into_http_headers():
    answer = protocol.AdmissionResponse(warnings=["two\nlines"] * 25)

    *kept, last = json.loads(answer.encode("u"))["response"]["warnings"]

    assert (kept, last) == (["two lines"] * 20, "and 5 more; `grove validate` lists them")


@given(st.integers(0, len(review()) - 1), st.integers(0, 30), st.binary(max_size=3))
def test_a_damaged_request_is_either_understood_or_malformed(start, length, junk):
    body = review()

    try:
        understood = protocol.parse(body[:start] + junk + body[start + length :])
    except protocol.MalformedRequest as error:
        understood = error

    assert isinstance(understood.uid, str)


async def test_a_renewed_certificate_is_served_and_a_broken_one_is_not(tmp_path):
    async def allow(request):
        return protocol.AdmissionResponse()

    def renew():
        key = pki.new_key()
        (tmp_path / "tls.key").write_bytes(pki.key_pem(key))
        (tmp_path / "tls.crt").write_bytes(certificate := pki.self_signed_pem(key, HOST))
        return certificate

    with pytest.raises(WebhookError, match=r"cannot load tls\.crt and tls\.key from"):
        tls.from_folder(tmp_path)
    first = renew()
    async with caller({VALIDATION.path: allow}, tls.from_folder(tmp_path)) as post:
        assert (await post(review(), first))[0] == 200

        second = renew()
        assert (await post(review(), second))[0] == 200
        with pytest.raises(aiohttp.ClientConnectorCertificateError):
            await post(review(), first)

        (tmp_path / "tls.key").write_bytes(pki.key_pem(pki.new_key()))
        assert (await post(review(), second))[0] == 200
        (tmp_path / "tls.crt").unlink()
        assert (await post(review(), second))[0] == 200
