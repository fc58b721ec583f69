"""The settings of the node's programs. None of them may use cgroups, which are read-only."""

import json
import sys
from pathlib import Path

import yaml

from grove.runtime.objects import Json
from hack.node import images
from hack.node.containment import BRIDGE, NODE_ADDRESS, POD_RANGE, SERVICE_RANGE
from hack.node.programs import Programs
from tests.support.endpoints import Pair

RUNTIME_SOCKET = Path("/run/containerd/containerd.sock")
CONTROL_PLANE_FLAGS = {
    "kube-apiserver": {
        "service-cluster-ip-range": SERVICE_RANGE,
        # For `kubectl logs` and `kubectl exec`.
        "kubelet-client-certificate": "kubelet-client.crt",
        "kubelet-client-key": "kubelet-client.key",
        "kubelet-preferred-address-types": "InternalIP",
    },
    "kube-controller-manager": {"controllers": "*"},
}

_UNUSED_PLUGINS = [
    "io.containerd.internal.v1.opt",
    *(f"io.containerd.snapshotter.v1.{name}" for name in ("aufs", "btrfs", "devmapper", "zfs")),
]
_CONTAINERD = """\
version = 2
disabled_plugins = {unused}

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_apparmor = true
disable_cgroup = true
restrict_oom_score_adj = true
cni.bin_dir = "{debian}/usr/lib/cni"
cni.conf_dir = "{folder}/cni"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.BinaryName = "{folder}/crun"
"""
# containerd has no setting for a flag of its runtime.
_CRUN = """\
#!{python} -IS
import os, sys
os.execv({crun!r}, ["crun", "--cgroup-manager=disabled", *sys.argv[1:]])
"""
# As on most clusters, an answer is kept for 30 s, even one that says that a name is unknown.
_COREFILE = """\
cluster.local {{
    bind {address}
    errors
    kubernetes {{
        kubeconfig {kubeconfig} sandbox
        ttl 30
    }}
    cache 30
}}
"""
_NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {
            "type": "bridge",
            "bridge": BRIDGE,
            "hairpinMode": True,
            "ipam": {
                "type": "host-local",
                "ranges": [[{"subnet": POD_RANGE, "gateway": NODE_ADDRESS}]],
                "routes": [{"dst": "0.0.0.0/0", "gw": NODE_ADDRESS}],
            },
        }
    ],
}


def write(folder: Path, programs: Programs, kubeconfig: Path, pod_logs: Path) -> None:
    client = Pair.new("kube-apiserver")
    files = {
        "kubelet-client.crt": client.certificate.decode(),
        "kubelet-client.key": client.key.decode(),
        "containerd.toml": _CONTAINERD.format(
            unused=json.dumps(_UNUSED_PLUGINS),
            pause=images.PAUSE,
            debian=programs.debian,
            folder=folder,
        ),
        "crun": _CRUN.format(python=sys.executable, crun=str(programs.conda / "crun")),
        "cni/pods.conflist": json.dumps(_NETWORK),
        "kubelet.yaml": yaml.safe_dump(_kubelet(folder / "kubelet-client.crt", pod_logs)),
        "kube-proxy.yaml": yaml.safe_dump(_kube_proxy(kubeconfig)),
        "Corefile": _COREFILE.format(address=NODE_ADDRESS, kubeconfig=kubeconfig),
    }
    (folder / "cni").mkdir()
    for name, content in files.items():
        (folder / name).write_text(content)
    (folder / "crun").chmod(0o755)


def _kubelet(client_certificate: Path, pod_logs: Path) -> Json:
    signals = "memory.available", "nodefs.available", "nodefs.inodesFree", "imagefs.available"
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{RUNTIME_SOCKET}",
        "clusterDNS": [NODE_ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "podLogsDir": str(pod_logs),
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "maxPods": 500,
        # At the latest then, a container sees a new annotation. By default it takes a minute.
        "syncFrequency": "20s",
        "authentication": {
            "anonymous": {"enabled": False},
            "webhook": {"enabled": False},
            "x509": {"clientCAFile": str(client_certificate)},
        },
        "authorization": {"mode": "AlwaysAllow"},
        # With this gate, the kubelet carries on when it cannot change the machine's settings.
        "featureGates": {"KubeletInUserNamespace": True},
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "oomScoreAdj": 0,
        "makeIPTablesUtilChains": False,
        # The machine's memory and disks are not the node's to manage.
        "failSwapOn": False,
        "evictionHard": dict.fromkeys(signals, "0%"),
        "imageGCHighThresholdPercent": 100,
    }


def _kube_proxy(kubeconfig: Path) -> Json:
    return {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": str(kubeconfig)},
        "mode": "nftables",
        "clusterCIDR": POD_RANGE,
        "oomScoreAdj": 0,
        # Zero leaves each of these sysctls as it is.
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    }
