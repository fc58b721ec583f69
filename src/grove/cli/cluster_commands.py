"""The commands that ask a cluster about running sets. Each imports its work when it runs."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from grove.cli import CommandError
from grove.cli.flags import ConfigFile, SetName, Target, Unfold, cluster_flags, completing

commands = typer.Typer()
rollout = typer.Typer(help="Follow, pause, undo or restart a set's update.")
commands.add_typer(rollout, name="rollout")


@commands.command()
@cluster_flags(all_namespaces=True)
def status(
    target: Target,
    as_json: bool,
    name: Annotated[
        str | None,
        typer.Argument(metavar="NAME", help="By default all.", autocompletion=completing("sets")),
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Follow it until Ctrl-C.")] = False,
    topology: Annotated[
        bool, typer.Option("--topology", help="Show zones, racks and nodes, with GPUs and gangs.")
    ] = False,
    unfold: Unfold = False,
) -> None:
    """Show sets as trees of gangs, cliques and pods."""
    from grove.cli.status import Options, run_status

    run_status(target, Options(name, watch, topology, unfold, as_json))


@commands.command()
@cluster_flags(all_namespaces=True)
def explain(
    target: Target,
    as_json: bool,
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="A set, or one of its gangs, groups, cliques or pods.",
            autocompletion=completing("sets"),
        ),
    ],
) -> None:
    """Say why something is not ready, and what to do."""
    from grove.cli.explain import run_explain

    run_explain(target, name, as_json=as_json)


@commands.command()
@cluster_flags(all_namespaces=True)
def logs(
    target: Target,
    as_json: bool,
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="A set, or one of its gangs, groups, instances, cliques or pods, as "
            "`grove status` names them.",
            autocompletion=completing("sets"),
        ),
    ],
    part: Annotated[
        str | None,
        typer.Argument(
            metavar="PART",
            help="One clique or group of the set, as the template names it.",
            autocompletion=completing("components"),
        ),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until Ctrl-C, also with new pods.")
    ] = False,
    previous: Annotated[
        bool, typer.Option("--previous", "-p", help="The logs from before the last restart.")
    ] = False,
    container: Annotated[
        list[str] | None,
        typer.Option(
            "--container",
            "-c",
            metavar="NAME",
            help="May be repeated. By default the one that kubectl picks in each pod.",
            autocompletion=completing("containers"),
        ),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Only newer lines. Such as 10m.")
    ] = None,
    tail: Annotated[
        int,
        typer.Option(metavar="N", min=-1, help="The last lines of each container. With -1, all."),
    ] = -1,
    timestamps: Annotated[bool, typer.Option("--timestamps", help="Show times, in UTC.")] = False,
    max_log_requests: Annotated[
        int, typer.Option(metavar="N", min=1, help="The most logs to read at once.")
    ] = 100,
) -> None:
    """Print the logs of all ranks, each line marked."""
    from grove.cli.logs.command import Options, log_request, run_logs

    request = log_request(container or [], since, tail, max_log_requests)
    run_logs(target, Options(name, part, follow, previous, timestamps, as_json), request)


@commands.command()
@cluster_flags()
def diff(
    target: Target,
    as_json: bool,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FILE", readable=False, help="Files or folders; - is standard input."
        ),
    ] = None,
    filename: Annotated[
        list[Path] | None,
        typer.Option("--filename", "-f", metavar="FILE", readable=False, help="The same."),
    ] = None,
    config: ConfigFile = None,
    unfold: Unfold = False,
) -> None:
    """Say what applying these files would do to pods.

    Exits with 0 if nothing differs, 1 if something does, and 2 on a refusal or an error.
    """
    from grove.cli.diff import run_diff

    if not (given := [*(files or ()), *(filename or ())]):
        raise CommandError("name a file, or - for standard input (see --help)")
    raise typer.Exit(run_diff(target, given, config, unfold=unfold, as_json=as_json))


@rollout.callback(invoke_without_command=True)
def _rollout(invocation: typer.Context) -> None:
    if invocation.invoked_subcommand is None:
        print(invocation.get_help())


@rollout.command("status")
@cluster_flags(all_namespaces=True)
def rollout_status(
    target: Target,
    as_json: bool,
    name: SetName,
    watch: Annotated[bool, typer.Option(help="Whether to wait for the end.")] = True,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="Such as 10m. With 0, there is no limit.")
    ] = "0",
) -> None:
    """Wait until all pods are updated and ready."""
    from grove.cli.rollout import run_status

    run_status(target, name, timeout, watch=watch, as_json=as_json)


@rollout.command()
@cluster_flags(all_namespaces=True)
def history(
    target: Target,
    as_json: bool,
    name: SetName,
    revision: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Print this one's template.")
    ] = None,
) -> None:
    """List the revisions, and what each changed."""
    from grove.cli.rollout import run_history

    run_history(target, name, revision, as_json=as_json)


@rollout.command()
@cluster_flags()
def undo(
    target: Target,
    as_json: bool,
    name: SetName,
    to_revision: Annotated[
        int, typer.Option(metavar="N", min=0, help="With 0, the one before.")
    ] = 0,
) -> None:
    """Go back to an earlier revision's pods. Sizes stay."""
    from grove.cli import rollout_edits as edits

    edits.run_edit(target, name, partial(edits.undo, to_revision or None), as_json=as_json)


@rollout.command()
@cluster_flags()
def pause(target: Target, as_json: bool, name: SetName) -> None:
    """Update no more pods. Scaling and recovery go on."""
    from grove.cli import rollout_edits as edits

    edits.run_edit(target, name, partial(edits.pause, True), as_json=as_json)


@rollout.command()
@cluster_flags()
def resume(target: Target, as_json: bool, name: SetName) -> None:
    """Go on with a paused update."""
    from grove.cli import rollout_edits as edits

    edits.run_edit(target, name, partial(edits.pause, False), as_json=as_json)


@rollout.command()
@cluster_flags()
def restart(
    target: Target,
    as_json: bool,
    name: SetName,
    parts: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="PART",
            help="Cliques or groups, as the template names them; by default all. Or instances or "
            "pods to move to other nodes, as `grove status` names them.",
            autocompletion=completing("components"),
        ),
    ] = None,
) -> None:
    """Replace pods with no edit, or move an instance."""
    from grove.cli.rollout_restart import run_restart

    run_restart(target, name, parts or [], as_json=as_json)
