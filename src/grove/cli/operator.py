"""`grove operator`, and `grove crds --install`."""

import gc
from pathlib import Path

import structlog
import uvloop

from grove import app
from grove.cli import KUBECONFIG_ADVICE, CommandError, ExitCode
from grove.cli.config import load_config, load_environment
from grove.preflight import UnfitCluster, install_crds
from grove.runtime import logs
from grove.runtime.client import Client
from grove.runtime.credentials import Credentials
from grove.runtime.election import ElectionError
from grove.runtime.errors import ClientError, CredentialsError
from grove.runtime.listeners import ListenError
from grove.runtime.manager import ManagerError, stop_on_signals
from grove.webhooks import WebhookError
from grove.webhooks.registration import Endpoint


def run_operator(
    config_file: Path | None,
    kubeconfig: Path | None,
    context: str | None,
    webhook_url: str | None,
    bind_address: str | None,
) -> None:
    try:
        endpoint = None if webhook_url is None else Endpoint.parse(webhook_url)
    except ValueError as error:
        raise CommandError(f"--webhook-url: {error}") from None
    config, _ = load_config(config_file)
    if bind_address:
        config = config.model_copy(update={"server": config.server.bound_to(bind_address)})
    environment = load_environment(config)
    logs.configure(config.log_level, config.log_format)
    # Cached objects hold no cycles, so a full collection would stop the loop for next to nothing.
    gc.freeze()
    gc.set_threshold(20_000, 10, 100)

    async def run() -> None:
        credentials = Credentials.find(kubeconfig, context)
        await app.run(config, environment, credentials, stop_on_signals(), endpoint)

    try:
        uvloop.run(run())
    except CredentialsError as error:
        raise CommandError(f"{error}; {KUBECONFIG_ADVICE}", ExitCode.SETUP) from error
    except (UnfitCluster, ListenError) as error:
        raise CommandError(error, ExitCode.SETUP) from error
    except ManagerError as error:
        if isinstance(error.__cause__, WebhookError | ElectionError):
            raise CommandError(error.__cause__, ExitCode.SETUP) from error
        if error.__cause__ is not None and not isinstance(error.__cause__, ClientError):
            structlog.get_logger().error("A background task crashed", exc_info=error.__cause__)
        raise CommandError(error, ExitCode.RUNNING) from error


def run_crd_installer(kubeconfig: Path | None, context: str | None) -> None:
    logs.configure("error", "text")

    async def run() -> None:
        async with Client(Credentials.find(kubeconfig, context), app.USER_AGENT) as client:
            async for name, result in install_crds(client):
                print(f"{name} {result}", flush=True)

    try:
        uvloop.run(run())
    except CredentialsError as error:
        raise CommandError(f"{error}; {KUBECONFIG_ADVICE}") from error
    except UnfitCluster as error:
        raise CommandError(error) from error
