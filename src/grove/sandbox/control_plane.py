"""The files and command lines of etcd and of Kubernetes' own programs."""

import base64
import re
import secrets
import socket
import subprocess
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import get_args

import yaml

from grove.api.config import SchedulerName
from grove.sandbox.processes import Process, ProcessGroup
from grove.webhooks.certs import pki

ADMIN, OPERATOR = "admin", "grove-operator"
_CONTROLLER_MANAGER = "system:kube-controller-manager"

ADDRESS = "127.0.0.1"
# Sockets in the private folder: on a port, etcd would be open to every user of the machine.
# It insists on the form host:port, and takes all of it as the file's name.
_ETCD_CLIENTS, _ETCD_PEERS = "unix://etcd:1", "unix://etcd:2"
_UNLIMITED_QPS = 10_000
# Simulated nodes send no heartbeats, and loopback addresses are not valid endpoints.
_CONTROLLERS = "*,-node-lifecycle-controller,-endpoints-controller,-endpointslice-controller"

# By minor version: the versions of scheduling.k8s.io, and the gates, that gangs need.
_WORKLOAD_API = {
    35: (["v1alpha1"], ["GenericWorkload", "GangScheduling"]),
    36: (["v1alpha2"], ["GenericWorkload", "GangScheduling"]),
    37: (
        ["v1beta1", "v1alpha3"],
        ["GenericWorkload", "TopologyAwareWorkloadScheduling", "CompositePodGroup"],
    ),
}


class ControlPlane:
    def __init__(
        self,
        processes: ProcessGroup,
        programs: Mapping[str, Path],
        overrides: Mapping[str, Mapping[str, object]] | None = None,
    ) -> None:
        """`overrides` has, by program, flags that add to the sandbox's or replace them."""
        self._processes = processes
        self._overrides = overrides or {}
        self.programs = programs
        self._folder = processes.folder
        self._port = free_port()
        self.address = ADDRESS, self._port
        self.certificate, self.key = self._folder / "serving.crt", self._folder / "serving.key"
        self.audit_log = self._folder / "audit.log"
        """One JSON line for each request of the operator, or of any service account."""
        self.minor_version = _minor_version(programs["kube-apiserver"])
        self._write_credentials()

    def kubeconfig(self, user: str = ADMIN) -> Path:
        name = "kubeconfig" if user == ADMIN else f"{user.split(':')[-1]}.kubeconfig"
        return self._folder / name

    def start_etcd(self) -> Process:
        for url in (_ETCD_CLIENTS, _ETCD_PEERS):  # One that was killed leaves its sockets.
            (self._folder / url.removeprefix("unix://")).unlink(missing_ok=True)
        flags = {
            "data-dir": "etcd-data",
            "listen-client-urls": _ETCD_CLIENTS,
            "advertise-client-urls": _ETCD_CLIENTS,
            "listen-peer-urls": _ETCD_PEERS,
            "initial-advertise-peer-urls": _ETCD_PEERS,
            "initial-cluster": f"default={_ETCD_PEERS}",
            "unsafe-no-fsync": "true",
        }
        return self._start("etcd", flags)

    def start_api_server(self) -> Process:
        policy = {
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [
                {"level": "Metadata", "users": [OPERATOR]},
                {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
            ],
        }
        flags = {
            "etcd-servers": _ETCD_CLIENTS,
            "bind-address": ADDRESS,
            "advertise-address": ADDRESS,
            "secure-port": self._port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "127.64.0.0/16",
            "tls-cert-file": "serving.crt",
            "tls-private-key-file": "serving.key",
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": "grove-sandbox",
            "service-account-key-file": "accounts.key",
            "service-account-signing-key-file": "accounts.key",
            "enable-admission-plugins": "OwnerReferencesPermissionEnforcement",
            # It taints new nodes, for the node lifecycle controller to untaint.
            "disable-admission-plugins": "TaintNodesByCondition",
            "allow-privileged": "true",
            "audit-policy-file": self._write_yaml("audit-policy.yaml", policy),
            "audit-log-path": self.audit_log,
            "audit-log-maxsize": 2**20,  # In MB. A rotation would lose its readers' places.
        }
        if versions := _WORKLOAD_API.get(self.minor_version, ([], []))[0]:
            flags["runtime-config"] = ",".join(f"scheduling.k8s.io/{v}=true" for v in versions)
        # With WatchList, a watch that names no version waits for etcd to report its progress.
        gates = {} if _reports_progress(self.programs["etcd"]) else {"WatchList": "false"}
        return self._start_kubernetes("kube-apiserver", flags, gates)

    def start_controller_manager(self) -> Process:
        flags = {
            "kubeconfig": self.kubeconfig(_CONTROLLER_MANAGER),
            "controllers": _CONTROLLERS,
            "horizontal-pod-autoscaler-sync-period": "3s",
            "leader-elect": "false",
            "secure-port": 0,
            "kube-api-qps": _UNLIMITED_QPS,
            "kube-api-burst": _UNLIMITED_QPS,
            "root-ca-file": "serving.crt",
            "service-account-private-key-file": "accounts.key",
            "flex-volume-plugin-dir": self._folder / "volume-plugins",
        }
        return self._start_kubernetes("kube-controller-manager", flags)

    def start_scheduler(self, but: Collection[str] = ()) -> Process:
        """Start kube-scheduler, with a default profile under every scheduler's name `but` these."""
        names = [name for name in get_args(SchedulerName) if name not in but]
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {
                "kubeconfig": str(self.kubeconfig()),
                "qps": _UNLIMITED_QPS,
                "burst": _UNLIMITED_QPS,
            },
            "leaderElection": {"leaderElect": False},
            "profiles": [{"schedulerName": name} for name in names],
        }
        flags = {"config": self._write_yaml("scheduler.yaml", config), "secure-port": 0}
        return self._start_kubernetes("kube-scheduler", flags)

    def _start_kubernetes(
        self, program: str, flags: Mapping[str, object], gates: Mapping[str, str] | None = None
    ) -> Process:
        _, for_gangs = _WORKLOAD_API.get(_minor_version(self.programs[program]), ([], []))
        gates = {**dict.fromkeys(for_gangs, "true"), **(gates or {})}
        switches = ",".join(f"{gate}={value}" for gate, value in gates.items())
        return self._start(program, {**flags, "feature-gates": switches} if gates else flags)

    def _start(self, program: str, flags: Mapping[str, object]) -> Process:
        flags = {**flags, **self._overrides.get(program, {})}
        arguments = [f"--{name}={value}" for name, value in flags.items()]
        return self._processes.start(program, [self.programs[program], *arguments])

    def _write_credentials(self) -> None:
        serving_key = pki.new_key()
        certificate = pki.self_signed_pem(serving_key, ADDRESS)
        self.certificate.write_bytes(certificate)
        self.key.write_bytes(pki.key_pem(serving_key))
        (self._folder / "accounts.key").write_bytes(pki.key_pem(pki.new_key()))

        tokens = {user: secrets.token_hex() for user in (ADMIN, OPERATOR, _CONTROLLER_MANAGER)}
        rows = (f"{token},{user},{user},system:masters\n" for user, token in tokens.items())
        (self._folder / "tokens.csv").write_text("".join(rows))
        cluster = {
            "server": f"https://{ADDRESS}:{self._port}",
            "certificate-authority-data": base64.b64encode(certificate).decode(),
        }
        for user, token in tokens.items():
            kubeconfig = {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "sandbox", "cluster": cluster}],
                "users": [{"name": user, "user": {"token": token}}],
                "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
                "current-context": "sandbox",
            }
            self._write_yaml(self.kubeconfig(user).name, kubeconfig)

    def _write_yaml(self, name: str, content: object) -> Path:
        path = self._folder / name
        path.write_text(yaml.safe_dump(content))
        return path


@cache
def _version(program: Path) -> tuple[int, ...]:
    """Return the program's version, or zeros. One that cannot run is reported at its start."""
    try:
        printed = subprocess.run([program, "--version"], capture_output=True, check=False).stdout
    except OSError:
        printed = b""
    version = re.search(rb"(\d+)\.(\d+)\.(\d+)", printed)
    return tuple(map(int, version.groups())) if version else (0, 0, 0)


def _minor_version(program: Path) -> int:
    return _version(program)[1]


def _reports_progress(etcd: Path) -> bool:
    """Whether the API server asks this etcd for progress notifications."""
    version = _version(etcd)
    return version >= (3, 5, 13) or (3, 4, 31) <= version < (3, 5)


def private_address() -> str:
    """Pick a loopback address on which fixed ports are free, as they are in a pod."""
    return (
        f"127.{128 + secrets.randbelow(127)}.{secrets.randbelow(256)}.{1 + secrets.randbelow(254)}"
    )


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((ADDRESS, 0))
        return int(probe.getsockname()[1])
