"""Commands and their flags. Each imports what it needs when it runs, so that help is quick."""

import gc
import io
import os
import sys
import traceback
from pathlib import Path
from typing import Annotated, Literal

import typer

from grove import __version__
from grove.cli import CommandError, DiffCode, ExitCode, ForecastCode
from grove.cli.cluster_commands import commands
from grove.cli.flags import (
    ConfigFile,
    Kubeconfig,
    KubeContext,
    Target,
    Unfold,
    cluster_flags,
    move_leading_flags,
)

app = typer.Typer(
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_FAILURE_CODES: dict[str, int] = {"diff": DiffCode.FAILURE, "forecast": ForecastCode.FAILURE}
"""The exit code of a failure, for the commands in which 1 is an answer."""


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"grove {__version__}")
        raise typer.Exit


Version = Annotated[
    bool,
    typer.Option(
        "--version", "-v", help="Print the version.", callback=_print_version, is_eager=True
    ),
]
Manifests = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...", readable=False, help="Files or folders; - is standard input."
    ),
]


@app.callback(invoke_without_command=True)
def grove(context: typer.Context, version: Version = False) -> None:
    """Run multi-node, disaggregated AI inference on Kubernetes."""
    if context.invoked_subcommand is None:
        print(context.get_help())
    elif context.invoked_subcommand not in ("operator", "sandbox"):
        gc.set_threshold(1_000_000)  # Imports and listings make many objects, and no garbage.


@app.command()
def operator(
    config: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    webhook_url: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Serve admission, and register it at this https://HOST:PORT until exit.",
        ),
    ] = None,
    bind_address: Annotated[
        str | None,
        typer.Option(metavar="IP", help="Listen only here, whatever the configuration says."),
    ] = None,
    version: Version = False,
) -> None:
    """Run the operator, in a cluster or outside one."""
    from grove.cli.operator import run_operator

    run_operator(config, kubeconfig, context, webhook_url, bind_address)


@app.command()
def crds(
    install: Annotated[
        bool, typer.Option("--install", help="Install or upgrade them in the cluster instead.")
    ] = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Print the CustomResourceDefinitions."""
    if install:
        from grove.cli.operator import run_crd_installer

        run_crd_installer(kubeconfig, context)
    else:
        from grove.api.crds import DEFINITIONS, as_yaml

        print(as_yaml(*DEFINITIONS), end="")


@app.command()
def validate(files: Manifests, config: ConfigFile = None) -> None:
    """Say what a cluster would refuse in these files, and where."""
    from grove.cli.validate import run_validate

    run_validate(files, config)


@app.command()
def render(
    files: Manifests,
    config: ConfigFile = None,
    api_versions: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GROUP/VERSION",
            help="What the cluster serves of the Workload API, such as scheduling.k8s.io/v1alpha1.",
        ),
    ] = None,
    output: Annotated[Literal["yaml", "json"], typer.Option("--output", "-o")] = "yaml",
) -> None:
    """Print all that the operator would create for these files."""
    from grove.cli.render import run_render

    run_render(files, config, api_versions or [], as_json=output == "json")


@app.command()
def convert(
    files: Manifests,
    config: ConfigFile = None,
    sets_only: Annotated[
        bool, typer.Option("--sets-only", help="Print only the new sets, to start them first.")
    ] = False,
) -> None:
    """Turn LeaderWorkerSets into PodCliqueSets.

    It takes DisaggregatedSets too, and rewrites the objects that refer to the old pods.
    """
    from grove.cli.convert import run_convert

    run_convert(files, config, sets_only=sets_only)


@app.command()
def sandbox(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE", help="Manifests to apply; - is standard input."),
    ] = None,
    once: Annotated[
        bool, typer.Option("--once", help="Exit when the sets in the files are available.")
    ] = False,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="How long --once waits for them.")
    ] = 120,
    nodes: Annotated[
        int, typer.Option(metavar="N", min=0, help="Simulated nodes, with 8 GPUs each.")
    ] = 16,
    config: ConfigFile = None,
    operator: Annotated[bool, typer.Option(help="Whether to start the operator.")] = True,
) -> None:
    """Run a real control plane here, with simulated GPU nodes."""
    from grove.cli.sandbox import Options, run_sandbox

    run_sandbox(Options(files or [], timeout if once else None, nodes, config, operator))


@app.command()
@cluster_flags(default_namespace="all")
def forecast(
    target: Target,
    as_json: bool,
    nodes: Annotated[
        list[str] | None, typer.Argument(metavar="NODE", help="The nodes, by name.")
    ] = None,
    drain: Annotated[bool, typer.Option("--drain", help="The nodes are drained.")] = False,
    lose: Annotated[bool, typer.Option("--lose", help="The nodes fail without warning.")] = False,
    selector: Annotated[
        str | None,
        typer.Option("--selector", "-l", metavar="LABELS", help="Select the nodes by label."),
    ] = None,
    config: ConfigFile = None,
    unfold: Unfold = False,
) -> None:
    """Say what draining or losing nodes would do.

    Exits with 1 if a component would stop serving or the drain would not finish, and 2 on an error.
    """
    from grove.cli.forecast import run_forecast
    from grove.offline.node_forecast.inputs import Action

    if drain == lose:
        raise CommandError("give either --drain or --lose (see --help)")
    action = Action.DRAIN if drain else Action.LOSE
    raise typer.Exit(
        run_forecast(target, action, nodes or [], selector, config, unfold=unfold, as_json=as_json)
    )


@app.command()
def completion(shell: Literal["bash", "zsh", "fish"]) -> None:
    """Print a script that completes commands and names.

    Load it with: source <(grove completion bash)
    """
    os.environ["_GROVE_COMPLETE"] = f"source_{shell}"  # Typer then prints the script, and exits.
    app(prog_name="grove")


app.add_typer(commands)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The locale's encoding may lack a character.
    arguments = move_leading_flags(sys.argv[1:])
    try:
        sys.exit(app(arguments, prog_name="grove", standalone_mode=False))
    except typer.TyperException as error:
        message, code = f"{' '.join(error.format_message().split())} (see --help)", ExitCode.FAILURE
    except CommandError as error:
        message, code = str(error), error.code
    except Exception:
        message, code = f"this is a bug\n{traceback.format_exc()}".rstrip(), ExitCode.FAILURE
    finally:
        gc.freeze()  # Collecting every module at exit would be a fifth of a short command's time.
    print(f"grove: {message}", file=sys.stderr)
    sys.exit(_FAILURE_CODES.get(arguments[0], code) if arguments else code)
