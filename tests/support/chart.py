"""The chart, through the real helm."""

import json

import yaml

from hack import tools
from tests.support.commands import run
from tests.support.manifests import ROOT

CHART = ROOT / "manifests" / "chart"
HOME = "grove-system"
ACCOUNT = f"system:serviceaccount:{HOME}:grove-operator"
LEASE_NAME, SECRET_NAME = "grove-operator-leader-election", "grove-webhook-server-cert"


async def helm(*arguments, values=None):
    given = () if values is None else ("--values=-",)
    command = await tools.locate("helm"), f"--namespace={HOME}", *arguments, *given
    return await run(*command, stdin=json.dumps(values).encode())


async def render(values=None, folder=CHART):
    """By kind and name."""
    result = await helm("template", "grove", folder, values=values or {})
    assert result.code == 0, result.stderr
    manifests = filter(None, yaml.load_all(result.stdout, yaml.CSafeLoader))
    return {(each["kind"], each["metadata"]["name"]): each for each in manifests}


async def forcing_conflicts():
    """The flags for it. Helm 3 knows no conflicts."""
    version = await helm("version", "--short")
    return () if version.stdout.startswith("v3.") else ("--force-conflicts",)
