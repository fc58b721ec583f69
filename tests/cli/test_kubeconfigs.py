"""Each kubeconfig goes through the real kubectl and through `grove`, to servers on loopback.

Both reach the same server by the same route as the same identity, or Grove names what it refuses.
"""

import base64
import json
import os
import pty
import sys
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from string import Template

import pytest

from grove.runtime.credentials import POD_ACCOUNT
from grove.sandbox import binaries
from grove.sandbox.cluster import GROVE
from tests.support import plugin
from tests.support.commands import grove, run
from tests.support.endpoints import Pair, recording_proxy, recording_server

pytestmark = pytest.mark.control_plane

SERVER, ALICE, STRANGER = Pair.new("127.0.0.1"), Pair.new("alice"), Pair.new("127.0.0.1")
NAMED = Pair.new("api.test")


def b64(data):
    return base64.b64encode(data).decode()


def jwt(**claims):
    """Its payload has characters that only base64url has."""
    payload = base64.urlsafe_b64encode(json.dumps(claims | {"name": "??????>>>>>>"}).encode())
    return f"e30.{payload.decode().rstrip('=')}.c2ln"


FRESH, EXPIRED = jwt(exp=int(time.time()) + 86400), jwt(exp=1)
TRUSTING = f"certificate-authority-data: {b64(SERVER.certificate)}"
CLUSTER = f"server: 'https://127.0.0.1:$main', {TRUSTING}"
# Loopback is never proxied. This address is not called so, and yet it leads to this machine.
REMOTE = (
    "server: 'https://0.0.0.0:$named', tls-server-name: api.test, "
    f"certificate-authority-data: {b64(NAMED.certificate)}"
)
INSECURE = "server: 'https://127.0.0.1:$main', insecure-skip-tls-verify: true"
CERTIFICATE = (
    f"client-certificate-data: {b64(ALICE.certificate)}, client-key-data: {b64(ALICE.key)}"
)
PROXY = "http://127.0.0.1:$proxy"


def config(user="token: SECRET", cluster=CLUSTER, name="a", current=None):
    return f"""\
current-context: "{name if current is None else current}"
contexts: [{{name: {name}, context: {{cluster: {name}, user: {name}}}}}]
clusters: [{{name: {name}, cluster: {{{cluster}}}}}]
users: [{{name: {name}, user: {{{user}}}}}]
"""


def running(more="", version="v1", command="./bin/plugin", status=None):
    env = f"env: [{{name: STATUS, value: '{json.dumps(status)}'}}], " if status else ""
    mode = "interactiveMode: IfAvailable, " if version == "v1" and "Mode" not in more else ""
    api = f"apiVersion: client.authentication.k8s.io/{version}"
    return f"exec: {{{api}, command: {command}, args: [from, plugin], {env}{mode}{more}}}"


def oidc(token):
    settings = "client-id: c, refresh-token: SECRET, idp-issuer-url: 'https://127.0.0.1:$issuer'"
    return f"auth-provider: {{name: oidc, config: {{{settings}, id-token: {token}}}}}"


def bearing(token="SECRET", server="main", **more):
    more = {name.replace("_", "-"): value for name, value in more.items()}
    return {"server": server, "authorization": f"Bearer {token}", **more}


@dataclass
class Case:
    """Files are in the home folder, and the commands run in another."""

    config: str | bytes | None
    calls: list | dict | None = None
    """What the servers and proxies see of both."""
    refusal: str = ""
    """What Grove says instead."""
    files: dict = field(default_factory=dict)
    env: dict = field(default_factory=dict)
    flags: tuple = ()
    in_pod: bool = False


OTHER = config("token: other", f"server: 'https://127.0.0.1:$other', {TRUSTING}", name="b")
AS_ALICE = {"server": "main", "certificate": "alice"}
DIRECT, PROXIED = bearing(server="named"), [{"proxy": "plain"}, bearing(server="named")]
ISSUED = {"clientCertificateData": ALICE.certificate.decode(), "clientKeyData": ALICE.key.decode()}
EXTENSION = "extensions: [{name: client.authentication.k8s.io/exec, extension: {audience: [x]}}]"

CASES = {
    "token": Case(config(), bearing()),
    "tokenFile": Case(config("tokenFile: t"), bearing("filed"), files={".kube/t": "filed\r\n"}),
    "tokenFile over token": Case(
        config("token: SECRET, tokenFile: t"), bearing("filed"), files={".kube/t": "filed"}
    ),
    "token for a missing tokenFile": Case(config("token: SECRET, tokenFile: t"), bearing()),
    "missing tokenFile": Case(config("tokenFile: t"), refusal="tokenFile"),
    "password": Case(
        config("username: u, password: p"), {"server": "main", "authorization": "Basic dTpw"}
    ),
    "token and password": Case(config("token: SECRET, username: u"), refusal="token and username"),
    "embedded certificate": Case(config(CERTIFICATE), AS_ALICE),
    "certificate and token": Case(config(f"{CERTIFICATE}, token: SECRET"), bearing() | AS_ALICE),
    "files beside the kubeconfig": Case(
        config(
            "client-certificate: c, client-key: ../k",
            "server: 'https://127.0.0.1:$main', certificate-authority: ca, "
            "certificate-authority-data: ''",
        ),
        AS_ALICE,
        files={".kube/c": ALICE.certificate, "k": ALICE.key, ".kube/ca": SERVER.certificate},
    ),
    "certificate without key": Case(config("client-certificate: c"), refusal="client-key"),
    "as": Case(config("token: SECRET, as: viewer"), bearing(impersonate_user="viewer")),
    "as, with all": Case(
        config(
            "token: SECRET, as: é, as-uid: '7', as-groups: [a, b], as-user-extra: {x.io/y: [c, d]}"
        ),
        bearing(impersonate_user="é", impersonate_uid="7", impersonate_group="a | b")
        | {"impersonate-extra-x.io%2fy": "c | d"},
    ),
    "as-groups alone": Case(config("token: SECRET, as-groups: [a]"), refusal="as-groups"),
    "server with a path": Case(
        config(cluster=CLUSTER.replace("$main", "$main/k8s/c-1/")), bearing(server="main/k8s/c-1")
    ),
    "server with a password": Case(
        config(cluster=CLUSTER.replace("//", "//u:SECRET@")), refusal="the server must"
    ),
    "plain HTTP gets no token": Case(
        config("token: SECRET, as: viewer", "server: 'http://127.0.0.1:$plain'"),
        {"server": "plain", "impersonate-user": "viewer"},
    ),
    "the system's authorities": Case(
        config(cluster="server: 'https://127.0.0.1:$main'"),
        bearing(),
        files={"roots": SERVER.certificate},
        env={"SSL_CERT_FILE": "$home/roots"},
    ),
    "another authority": Case(
        config(cluster=CLUSTER.replace("$main", "$issuer")), refusal="certificate verify failed"
    ),
    "insecure with a certificate": Case(config(CERTIFICATE, INSECURE), AS_ALICE),
    "insecure with a token": Case(config(cluster=INSECURE), refusal="insecure-skip-tls-verify"),
    "insecure with a plugin": Case(config(running(), INSECURE), refusal="insecure-skip-tls-verify"),
    "insecure with an authority": Case(
        config(CERTIFICATE, f"{INSECURE}, {TRUSTING}"), refusal="insecure-skip-tls-verify"
    ),
    "proxy-url": Case(
        config(cluster=f"{REMOTE}, proxy-url: '{PROXY}'"),
        PROXIED,
        env={"HTTPS_PROXY": "http://127.0.0.1:$plain", "NO_PROXY": "*"},
    ),
    "proxy-url with TLS": Case(
        config(cluster=f"{CLUSTER}, proxy-url: 'https://127.0.0.1:$tls_proxy'"),
        [{"proxy": "tls"}, bearing()],
    ),
    "insecure with a proxy's password": Case(
        config(CERTIFICATE, f"{INSECURE}, proxy-url: 'https://u:SECRET@127.0.0.1:$tls_proxy'"),
        refusal="insecure-skip-tls-verify",
    ),
    "proxy-url for SOCKS": Case(
        config(cluster=f"{CLUSTER}, proxy-url: 'socks5://u:SECRET@127.0.0.1:$proxy'"),
        refusal="proxy-url names a SOCKS proxy",
    ),
    "HTTPS_PROXY": Case(config(cluster=REMOTE), PROXIED, env={"HTTPS_PROXY": PROXY}),
    "https_proxy with a password": Case(
        config(cluster=REMOTE),
        [{"proxy": "plain", "proxy-authorization": f"Basic {b64('u:€'.encode())}"}, DIRECT],
        env={"https_proxy": "u:%E2%82%AC@127.0.0.1:$proxy"},
    ),
    "HTTP_PROXY is not for TLS": Case(config(cluster=REMOTE), DIRECT, env={"HTTP_PROXY": PROXY}),
    "loopback is not proxied": Case(config(), bearing(), env={"HTTPS_PROXY": PROXY}),
    **{
        f"NO_PROXY={entry}": Case(
            config(cluster=REMOTE), calls, env={"HTTPS_PROXY": PROXY, "NO_PROXY": entry}
        )
        for entry, calls in {
            "*": DIRECT,
            "x, 0.0.0.0/8": DIRECT,
            "0.0.0.0:$named": DIRECT,
            "0.0.0.0:1,10.0.0.0/8,.0": PROXIED,
        }.items()
    },
    "plugin beside the kubeconfig": Case(config(running()), bearing("from-plugin")),
    "plugin in PATH, with variables": Case(
        config(running("env: [{name: SUFFIX, value: '!'}]", "v1beta1", "plugin")),
        bearing("from-plugin!"),
        env={"PATH": f"$home/.kube/bin:{os.defpath}", "SUFFIX": "?"},
    ),
    "plugin with a PATH of its own": Case(
        config(running("env: [{name: PATH, value: $home}]", command="plugin")),
        bearing("from-plugin"),
        files={"plugin": "#!/bin/sh\nexit 1"},
        env={"PATH": f"$home/.kube/bin:{os.defpath}"},
    ),
    "plugin that opens /dev/stdout": Case(
        config(running(command="../p").replace("[from, plugin]", "[2030-01-01, =]")),
        bearing("2030-01-01-="),
        files={"p": '#!/bin/sh\n$home/.kube/bin/plugin "$$@" > /dev/stdout'},
    ),
    "provideClusterInfo": Case(
        config(running("provideClusterInfo: true"), f"{REMOTE}, proxy-url: '{PROXY}', {EXTENSION}"),
        [{"proxy": "plain"}, bearing("from-plugin", "named")],
    ),
    "plugin with no expiry": Case(
        config(running(status={"token": "t", "expirationTimestamp": None})), bearing("t")
    ),
    "plugin with a certificate and a token": Case(
        config(running(status={"token": "t", **ISSUED})), bearing("t") | AS_ALICE
    ),
    "token over plugin": Case(config(f"token: SECRET, {running()}"), bearing()),
    "certificate over plugin": Case(config(f"{CERTIFICATE}, {running()}"), AS_ALICE),
    "plugin with half a pair": Case(
        config(running(status={"clientKeyData": "SECRET"})), refusal="clientCertificateData"
    ),
    "plugin that needs a terminal": Case(
        config(running("interactiveMode: Always")), refusal="exec.interactiveMode"
    ),
    "missing plugin": Case(
        config(running("installHint: get it", command="absent")),
        refusal="exec.command absent: No such file or directory; get it",
    ),
    "failing plugin": Case(config(running(command="'false'")), refusal="exec.command false exited"),
    "plugin of an old version": Case(
        config(running(version="v1alpha1")), refusal="exec.apiVersion"
    ),
    "oidc": Case(config(oidc(FRESH)), bearing(FRESH)),
    "expired oidc": Case(config(oidc(EXPIRED)), refusal="auth-provider oidc has no valid id-token"),
    "gcp": Case(config("auth-provider: {name: gcp}"), refusal="auth-provider gcp"),
    "missing user": Case(config().replace("user: a}", "user: z}"), refusal="no user with name z"),
    "the first file's context": Case(
        config(),
        bearing("other", "other"),
        files={"b": OTHER, "empty": ""},
        env={"KUBECONFIG": "$home/absent::$home/empty:$home/b:$home/.kube/config"},
    ),
    "the first file's user, with its folder": Case(
        config(),
        bearing("filed"),
        files={"x/b": "users: [{name: a, user: {tokenFile: t}}]", "x/t": "filed"},
        env={"KUBECONFIG": "$home/x/b:$home/.kube/config"},
    ),
    "~ in KUBECONFIG": Case(
        config(), bearing(), files={"b": OTHER}, env={"KUBECONFIG": "~/b:$home/.kube/config"}
    ),
    "a user with no name": Case(
        config().replace(", user: a}", "}").replace("users: [{name: a", "users: [{name: ''"),
        bearing(),
    ),
    "--context": Case(
        config(),
        bearing("other", "other"),
        files={"b": OTHER},
        env={"KUBECONFIG": "$home/.kube/config:$home/b"},
        flags=("--context=b",),
    ),
    "--kubeconfig with a colon": Case(
        config(), bearing("other", "other"), files={"b:c": OTHER}, flags=("--kubeconfig=$home/b:c",)
    ),
    "saved on Windows": Case(f"\ufeff{config()}---\n".replace("\n", "\r\n"), bearing()),
    "in a pod": Case(None, bearing("pod"), in_pod=True),
    "in a pod, with a kubeconfig": Case(OTHER, bearing("other", "other"), in_pod=True),
    "in a pod, with no current-context": Case(config(current=""), bearing("pod"), in_pod=True),
    "in a pod, with --context": Case(
        config(current=""), bearing(), flags=("--context=a",), in_pod=True
    ),
    "in a pod, with --context alone": Case(
        None, refusal="no kubeconfig at ~/.kube/config", flags=("--context=a",), in_pod=True
    ),
}


class Machine:
    def __init__(self, home, ports, calls, kubectl):
        self.home, self.calls = home, calls
        self.kubectl = kubectl, "get", "--raw=/apis/x"
        self._values = {"home": home, **ports}

    def prepare(self, case):
        """Returns the flags and the environment."""
        script = f'#!/bin/sh\nexec "{sys.executable}" -I "{plugin.__file__}" "$$@"'
        files = {".kube/config": case.config, ".kube/bin/plugin": script, **case.files}
        env = {"HOME": "$home", "PATH": os.defpath, **case.env}
        if case.in_pod:
            files |= {"pod/token": "pod", "pod/ca.crt": SERVER.certificate, "pod/namespace": "n"}
            env |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "$main"}
        for name, content in files.items():
            if content is not None:
                (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(
                    content if isinstance(content, bytes) else self._fill(content).encode()
                )
                path.chmod(0o700)
        env |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        return list(map(self._fill, case.flags)), {k: self._fill(v) for k, v in env.items()}

    async def as_pod(self):
        """The start of a command that sees the service account's files in their usual place."""
        script = (
            f'mount -t tmpfs none /var/run && mkdir -p {POD_ACCOUNT} && cp "$0"/* {POD_ACCOUNT}'
        )
        start = "unshare", "-rm", "sh", "-c", f'{script} && exec "$@"', self.home / "pod"
        if (await run(*start, "true")).code != 0:
            pytest.skip("this user may not create a mount namespace")
        return start

    def take_calls(self):
        distinct = {json.dumps(call, sort_keys=True): call for call in self.calls}
        self.calls.clear()
        return list(distinct.values())

    def _fill(self, text):
        return Template(text).substitute(self._values)


@pytest.fixture
async def machine(tmp_path):
    calls = []
    endpoints = {
        "main": recording_server(calls, "main", SERVER.serving(ALICE)),
        "other": recording_server(calls, "other", SERVER.serving()),
        "named": recording_server(calls, "named", NAMED.serving()),
        "issuer": recording_server(calls, "issuer", STRANGER.serving()),
        "plain": recording_server(calls, "plain"),
        "proxy": recording_proxy(calls, "plain"),
        "tls_proxy": recording_proxy(calls, "tls", SERVER.serving()),
    }
    async with AsyncExitStack() as stack:
        ports = {name: await stack.enter_async_context(each) for name, each in endpoints.items()}
        yield Machine(tmp_path, ports, calls, (await binaries.locate())["kubectl"])


def said_by_plugin(result):
    return {line for line in result.stderr.splitlines() if line.startswith("plugin:")}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
async def test_grove_is_who_kubectl_is_or_names_what_it_refuses(machine, case):
    flags, env = machine.prepare(case)
    pod = await machine.as_pod() if case.in_pod else ()

    ours = await (
        run(*pod, *GROVE, "status", *flags, env=env) if pod else grove("status", *flags, env=env)
    )

    assert "SECRET" not in ours.stderr
    if case.refusal:
        assert (ours.code, machine.take_calls()) == (1, [])
        assert case.refusal in ours.stderr.splitlines()[-1]
        return
    expected = case.calls if isinstance(case.calls, list) else [case.calls]
    assert machine.take_calls() == expected, ours.stderr
    theirs = await run(*pod, *machine.kubectl, *flags, env=env)
    assert machine.take_calls() == expected, theirs.stderr
    assert said_by_plugin(ours) == said_by_plugin(theirs)


async def test_a_plugin_prompts_on_the_terminal_and_reads_the_answer(machine):
    _, env = machine.prepare(Case(config(running("interactiveMode: Always"))))
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"-123456\n")
    try:
        result = await run(*GROVE, "status", env=env, terminal=terminal)
    finally:
        os.close(keyboard)
        os.close(terminal)

    assert '"interactive": true' in result.stderr
    assert machine.take_calls() == [bearing("from-plugin-123456")]


async def test_two_dots_are_resolved_before_symbolic_links(machine):
    (machine.home / "dotfiles/kube").mkdir(parents=True)
    (machine.home / ".kube").symlink_to("dotfiles/kube")
    files = {"t": "of-home", "dotfiles/t": "of-dotfiles"}
    _, env = machine.prepare(Case(config("tokenFile: ../t"), files=files))

    await grove("status", env=env)
    await run(*machine.kubectl, env=env)

    assert machine.take_calls() == [bearing("of-home")]


async def test_completion_prompts_for_nothing(machine):
    words = {"COMP_WORDS": "grove status ", "COMP_CWORD": "2", "_GROVE_COMPLETE": "complete_bash"}
    _, env = machine.prepare(Case(config(running()), env=words))

    assert (await grove(env=env)).stderr == ""
    assert machine.take_calls() == [bearing("from-plugin")]


@pytest.mark.parametrize(
    ("proxy", "complaint"),
    [
        ("$plain", "the proxy answers 403"),
        ("$main", "the connection to the API server failed"),
        ("1", "cannot connect to the proxy 127.0.0.1:1"),
    ],
)
async def test_a_proxy_that_fails_is_named_without_its_password(machine, proxy, complaint):
    variables = {"HTTPS_PROXY": f"http://u:SECRET@127.0.0.1:{proxy}"}
    _, env = machine.prepare(Case(config(cluster=REMOTE), env=variables))

    line = (await grove("status", env=env)).complaint()

    assert (complaint in line, "SECRET" in line) == (True, False), line
