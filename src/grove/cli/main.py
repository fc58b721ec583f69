"""Commands and their flags. Each imports what it needs when it runs, so that help is quick."""

import gc
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer.exceptions import TyperException

from grove import __version__
from grove.cli.exits import CommandError, ExitCode

app = typer.Typer(
    context_settings={"help_option_names": ["-h", "--help"]},
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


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
ConfigFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", readable=False, help="An OperatorConfiguration, in YAML or JSON."),
]
Kubeconfig = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        readable=False,
        help="By default $KUBECONFIG, then the pod's own token, then ~/.kube/config.",
    ),
]
KubeContext = Annotated[
    str | None, typer.Option(metavar="NAME", help="The kubeconfig context to use.")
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
    from grove.cli.operator import Options, run_operator

    run_operator(Options(config, kubeconfig, context, webhook_url, bind_address))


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
    """Say what a cluster would refuse in the PodCliqueSets of these files, and where."""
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
    """Print every object that the operator would create for the sets in these files."""
    from grove.cli.render import run_render

    run_render(files, config, api_versions or [], as_json=output == "json")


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


def main() -> None:
    try:
        sys.exit(app(prog_name="grove", standalone_mode=False))
    except TyperException as error:
        message, code = f"{error.format_message()} (see --help)", ExitCode.FAILURE
    except CommandError as error:
        message, code = str(error), error.code
    finally:
        gc.freeze()  # Collecting every module at exit would be a fifth of a short command's time.
    print(f"grove: {message}", file=sys.stderr)
    sys.exit(code)
