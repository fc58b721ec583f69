"""Arguments and flags that several commands take."""

import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import typer

Command = Callable[..., None]
Completable = Literal["sets", "components", "containers", "namespaces", "contexts"]

_SHELL_SAFE = re.compile(r"[\w.:/@-]+", re.ASCII)


def completing(what: Completable) -> Callable[[typer.Context, str], list[str]]:
    """Returns a completer of names. It imports `lookup` late, as that is slow."""

    def offer(context: typer.Context, incomplete: str) -> list[str]:
        from grove.cli.lookup import completions

        # Some shells evaluate what they are offered.
        names = filter(_SHELL_SAFE.fullmatch, completions(what, context))
        return sorted({name for name in names if name.startswith(incomplete)})

    return offer


ConfigFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", readable=False, help="An OperatorConfiguration, in YAML or JSON."),
]
Kubeconfig = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        readable=False,
        help="By default $KUBECONFIG, then ~/.kube/config, then the pod's own token.",
    ),
]
KubeContext = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The kubeconfig context to use.", autocompletion=completing("contexts")
    ),
]
Unfold = Annotated[bool, typer.Option("--unfold", help="Leave nothing out, however long it gets.")]
SetName = Annotated[
    str, typer.Argument(metavar="NAME", help="The set.", autocompletion=completing("sets"))
]
_ALL_NAMESPACES = typer.Option("--all-namespaces", "-A", help="Look in every namespace.")
_OUTPUT = typer.Option("--output", "-o", help="JSON is stable and complete.")
_LEADING_SWITCHES = ("-A", "--all-namespaces")
_LEADING_OPTIONS = ("-n", "--namespace", "--context", "--kubeconfig")


def move_leading_flags(arguments: list[str]) -> list[str]:
    """Moves leading flags such as `-n` behind the command, since kubectl allows them first."""
    end = 0
    while end < len(arguments):
        if arguments[end] in _LEADING_OPTIONS:
            end += 2
        elif arguments[end].partition("=")[0] in (*_LEADING_SWITCHES, *_LEADING_OPTIONS):
            end += 1
        else:
            break
    words = 2 if arguments[end : end + 1] == ["rollout"] else 1
    return [*arguments[end : end + words], *arguments[:end], *arguments[end + words :]]


class Target(NamedTuple):
    """The cluster and namespace that kubectl's flags select."""

    kubeconfig: Path | None = None
    context: str | None = None
    namespace: str | None = None
    all_namespaces: bool = False


def _flag_types(default_namespace: str) -> dict[str, tuple[object, object]]:
    """The type and the default of each flag."""
    namespace = typer.Option(
        "--namespace",
        "-n",
        metavar="NAME",
        help=f"By default {default_namespace}.",
        autocompletion=completing("namespaces"),
    )
    return {
        "output": (Annotated[Literal["text", "json"], _OUTPUT], "text"),
        "namespace": (Annotated[str | None, namespace], None),
        "all_namespaces": (Annotated[bool, _ALL_NAMESPACES], False),
        "context": (KubeContext, None),
        "kubeconfig": (Kubeconfig, None),
    }


def cluster_flags(
    *, all_namespaces: bool = False, default_namespace: str = "the context's"
) -> Callable[[Command], Command]:
    """Gives a command kubectl's flags, which it receives as its `target` and `as_json`.

    Typer takes flags only from a function's signature, so the signature is replaced.
    """
    flags = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=type_, default=default)
        for name, (type_, default) in _flag_types(default_namespace).items()
        if all_namespaces or name != "all_namespaces"
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call(output: str, **given: Any) -> None:
            target = Target(**{name: given.pop(name) for name in Target._fields if name in given})
            command(target, output == "json", **given)

        _target, _as_json, *own = inspect.signature(command).parameters.values()
        call.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
        return call

    return decorate
