"""`grove operator`."""

from pathlib import Path

import structlog
import uvloop

from grove import app
from grove.backends import BackendError
from grove.cli.config import load_config
from grove.cli.exits import CommandError, ExitCode
from grove.reconcilers.preflight import UnfitCluster
from grove.runtime import logs
from grove.runtime.credentials import Credentials
from grove.runtime.errors import ClientError, CredentialsError
from grove.runtime.manager import ManagerError, stop_on_signals


def run_operator(config_file: Path | None, kubeconfig: Path | None, context: str | None) -> None:
    config, _ = load_config(config_file)
    logs.configure(config.log_level, config.log_format)

    async def run() -> None:
        await app.run(config, Credentials.find(kubeconfig, context), stop_on_signals())

    try:
        uvloop.run(run())
    except CredentialsError as error:
        advice = "name a working one with --kubeconfig, or try Grove with `grove sandbox`"
        raise CommandError(f"{error}; {advice}", ExitCode.SETUP) from error
    except UnfitCluster as error:
        raise CommandError(error, ExitCode.SETUP) from error
    except BackendError as error:
        raise CommandError(error, ExitCode.SCHEDULER_BACKEND) from error
    except ManagerError as error:
        if error.__cause__ is not None and not isinstance(error.__cause__, ClientError):
            structlog.get_logger().error("A background task crashed", exc_info=error.__cause__)
        raise CommandError(error, ExitCode.RUNNING) from error
