"""`grove operator`."""

from pathlib import Path

import structlog
import uvloop

from grove import app
from grove.cli.config import load_config, load_environment
from grove.cli.exits import CommandError, ExitCode
from grove.reconcilers.preflight import MissingPrerequisite, UnfitCluster
from grove.runtime import logs
from grove.runtime.credentials import Credentials
from grove.runtime.errors import ClientError, CredentialsError
from grove.runtime.manager import ManagerError, stop_on_signals
from grove.webhooks import WebhookError
from grove.webhooks.registration import Endpoint


def run_operator(
    config_file: Path | None, kubeconfig: Path | None, context: str | None, webhook_url: str | None
) -> None:
    try:
        endpoint = None if webhook_url is None else Endpoint.parse(webhook_url)
    except ValueError as error:
        raise CommandError(f"--webhook-url: {error}") from None
    config, _ = load_config(config_file)
    environment = load_environment(config)
    logs.configure(config.log_level, config.log_format)

    async def run() -> None:
        credentials = Credentials.find(kubeconfig, context)
        await app.run(config, environment, credentials, stop_on_signals(), endpoint)

    try:
        uvloop.run(run())
    except CredentialsError as error:
        advice = "name a working one with --kubeconfig, or try Grove with `grove sandbox`"
        raise CommandError(f"{error}; {advice}", ExitCode.SETUP) from error
    except MissingPrerequisite as error:
        raise CommandError(error, ExitCode.FEATURE_NOT_SERVED) from error
    except UnfitCluster as error:
        raise CommandError(error, ExitCode.SETUP) from error
    except ManagerError as error:
        if isinstance(error.__cause__, WebhookError):
            raise CommandError(error.__cause__, ExitCode.SETUP) from error
        if error.__cause__ is not None and not isinstance(error.__cause__, ClientError):
            structlog.get_logger().error("A background task crashed", exc_info=error.__cause__)
        raise CommandError(error, ExitCode.RUNNING) from error
