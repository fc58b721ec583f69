"""`grove diff`."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from grove.api import kinds
from grove.api.base import Manifest
from grove.api.core import ForeignPod
from grove.api.core import Node as ClusterNode
from grove.cli import CommandError, DiffCode, lookup, validate
from grove.cli.cluster import Session, run
from grove.cli.config import assumptions, offline_environment, with_bindings
from grove.cli.flags import Target
from grove.cli.manifests import Node
from grove.cli.screens import changes as change_lines
from grove.cli.screens import edit_forecast as forecast_lines
from grove.cli.screens import lines
from grove.cli.screens.lines import BAD, BOLD, WARNING, Line, Terminal, warn
from grove.cli.validate import Finding
from grove.insight import history
from grove.insight.history import FieldChange
from grove.insight.snapshot import Snapshot
from grove.offline.capacity import Fit
from grove.offline.edit_forecast import Forecast, forecast
from grove.offline.validation import validate_set, without_repeated_pack_domain
from grove.plan.core.conditions import count
from grove.plan.core.defaults import effective_template
from grove.plan.core.fields import FieldError
from grove.plan.core.writes import merged
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Environment
from grove.plan.validation.downtime import live_sizes
from grove.plan.workload.takeover import default_scheduler_in_use
from grove.runtime import errors
from grove.runtime.api import Api, Selector
from grove.runtime.objects import Json, Key
from grove.webhooks.admission.schemas import shape_problems, size_problems


@dataclass
class Outcome:
    key: Key
    is_new: bool = False
    findings: list[Finding] = field(default_factory=list)
    changes: list[FieldChange] = field(default_factory=list)
    forecast: Forecast | None = None
    """None if the edit would be refused."""

    @property
    def code(self) -> DiffCode:
        if self.forecast is None:
            return DiffCode.FAILURE
        return DiffCode.DIFFERENT if self.is_new or self.changes else DiffCode.SAME


def run_diff(
    target: Target, files: list[Path], config: Path | None, *, unfold: bool, as_json: bool
) -> DiffCode:
    found = validate.read_objects(files)
    problems = [p for file, item in found for p in validate.file_problems(file, item)]
    if unreadable := next((p for p in problems if p.level == "error"), None):
        raise CommandError(unreadable)
    sets = [(file, n) for file, n in found if isinstance(n, Node) and validate.is_set(n)]
    if not sets:
        raise CommandError(f"found no {kinds.SET.kind}")
    configured = offline_environment(config)

    async def compare(session: Session) -> list[Outcome]:
        listed = await lookup.bindings(session)
        environment = with_bindings(configured, listed or {})
        environment = validate.with_bindings_in(found, environment)
        compared = partial(
            _compare,
            session,
            environment,
            has_every_binding=listed is not None,
            is_assumed=config is None,
        )
        outcomes = [await compared(file, node) for file, node in sets]
        await _check_room(session, [outcome.forecast for outcome in outcomes if outcome.forecast])
        warn([*map(str, problems), *session.warnings])
        return outcomes

    outcomes, terminal = run(target, compare), Terminal()
    if as_json:
        terminal.json({"sets": list(map(_as_json, outcomes))})
    else:
        drawn = [line for o in outcomes for line in ([], *_draw(o, terminal.width, unfold))]
        terminal.show(drawn[1:])
    return max(outcome.code for outcome in outcomes)


async def _compare(
    session: Session,
    environment: Environment,
    file: str,
    node: Node,
    *,
    has_every_binding: bool,
    is_assumed: bool,
) -> Outcome:
    key = _key_of(session, file, node)
    session.namespace = key.namespace
    if excesses := size_problems(node.value):
        return Outcome(key, findings=validate.located(file, node, excesses))
    informers = await lookup.list_sets(session, key.name)
    live = next(iter(informers.snapshots()), None)
    if live is None and (absent := await lookup.no_namespace(session)):
        raise CommandError(absent)
    if live and live.pcs.metadata.terminating:
        raise CommandError(f"{key} is being deleted; compare again once it is gone")

    kind = kinds.SET._replace(api_version=node.value["apiVersion"])
    api: Api[Json] = Api(session.client, kind, dict)
    stored = await session.stored_set(key.name) if live else {}
    patch = merged({}, node.value) if live is None else history.apply_patch(stored, node.value)
    patch["metadata"] = (patch.get("metadata") or {}) | key._asdict()
    edited, refusal = await _dry_run(session, api, key, patch, stored)
    previous = _previous(live, environment)
    sizes = live_sizes([*live.own_groups.values(), *live.own_cliques.values()] if live else [])
    # The forecast assumes no missing binding, since the operator may have topology off.
    known = replace(environment.cluster_info, has_every_binding=has_every_binding)
    where = replace(environment, cluster_info=known)
    problems, admitted, problems_in = validate_set(edited, where, previous, sizes)
    # What only a cluster can tell, it has told in the dry run.
    problems = [p for p in problems if p.fatal or not p.external]
    problems += [] if any(p.fatal for p in problems) else refusal
    problems += assumptions(problems_in, where, problems) if is_assumed and not refusal else []
    outcome = Outcome(key, live is None, validate.located(file, node, problems))
    if admitted and not refusal:
        pcs, accepted = admitted
        snapshot = live or informers.snapshots_of([pcs])[0]
        if live and previous:
            template = effective_template(live.pcs.spec, previous.template)
            before = history.comparable(live.pcs, template)
            after = history.comparable(pcs, accepted.template)
            outcome.changes = list(history.changes(before, after))
        pcs = pcs.model_copy(update={"status": snapshot.pcs.status})
        outcome.forecast = forecast(snapshot, pcs, accepted, environment, datetime.now(UTC))
    return outcome


async def _check_room(session: Session, forecasts: list[Forecast]) -> None:
    """Lists nodes and all pods, which is costly, only for a set that needs more devices."""
    if not (growing := [each for each in forecasts if each.demand.extra_devices]):
        return
    running = Selector().not_equal("spec.nodeName", "").not_equal("status.phase", "Succeeded")
    nodes, pods = await asyncio.gather(
        session.list_or_lack(kinds.NODE, ClusterNode),
        session.list_or_lack(kinds.POD, ForeignPod, running),
    )
    for each in growing:
        if isinstance(nodes, str) or isinstance(pods, str):
            lacks = (lack for lack in (nodes, pods) if isinstance(lack, str))
            each.fit = Fit(None, caveat=", and ".join(lacks))
        else:
            each.fit = each.demand.fit(nodes, pods)


def _key_of(session: Session, file: str, node: Node) -> Key:
    metadata, asked = node.value.get("metadata"), session.target.namespace
    name, namespace = (
        metadata.get(key) if isinstance(metadata, dict) else None for key in ("name", "namespace")
    )
    if not (name and isinstance(name, str) and isinstance(namespace, str | None)):
        place = f"{file}:{node.line_of('metadata')}"
        raise CommandError(f"{place}: give the set a metadata.name, and any namespace, as text")
    if asked and namespace and asked != namespace:
        place = f"{file}:{node.line_of('metadata.namespace')}"
        raise CommandError(f"{place}: the set is in namespace {namespace!r}, but -n says {asked!r}")
    return Key(namespace or asked or session.context_namespace, name)


async def _dry_run(
    session: Session, api: Api[Json], key: Key, patch: Manifest, stored: Manifest
) -> tuple[Manifest, list[FieldError]]:
    """The set as it would be stored, and why the cluster would refuse it."""
    unchecked = without_repeated_pack_domain(merged(stored, patch))
    try:
        write = api.patch(key, patch, dry_run=True) if stored else api.create(patch, dry_run=True)
        written = await write
    except errors.ApiError as error:
        verb = "patch" if stored else "create"
        if error.code == 403 and f"cannot {verb} resource" in str(error):
            session.warnings.append(
                f"you may not {verb} {kinds.SET.resource} in {session.where}, which a dry run "
                "takes, so the values in pod specs and the cluster's own rules are not checked"
            )
            return unchecked, []
        causes = [
            FieldError(c["field"], c.get("message", "")) for c in error.causes if c.get("field")
        ]
        return unchecked, causes or [FieldError("spec", f"the cluster refuses it: {error}")]
    # A patch drops unknown fields that kubectl would be refused for.
    return unchecked if any(shape_problems(unchecked)) else written, []


def _previous(live: Snapshot | None, environment: Environment) -> AcceptedTemplate | None:
    if live is None:
        return None
    if live.resolved:
        return live.resolved.accepted
    scheduler = default_scheduler_in_use(live.pcs, live.pod_gangs) or environment.schedulers.default
    return AcceptedTemplate(live.pcs.metadata, effective_template(live.pcs.spec, None), scheduler)


def _draw(outcome: Outcome, width: int | None, unfold: bool) -> Iterator[Line]:
    verdict = count(len(outcome.changes), "change") if outcome.changes else "no change"
    if outcome.is_new or outcome.forecast is None:
        verdict = "new" if outcome.forecast else "would be refused"
    yield from lines.prose(f"{kinds.SET.kind} {outcome.key}: {verdict}", width, BOLD)
    yield from change_lines.draw(outcome.changes, width)
    for finding in outcome.findings if outcome.code is not DiffCode.SAME else ():
        style = BAD if finding.level == "error" else WARNING
        yield from lines.prose(str(finding), width, style, "  ", "    ")
    if outcome.forecast and outcome.code is DiffCode.DIFFERENT:
        folded, is_new = not unfold, outcome.is_new
        yield from forecast_lines.draw(outcome.forecast, width, folded=folded, is_new=is_new)


def _as_json(outcome: Outcome) -> dict[str, object]:
    results = {
        DiffCode.SAME: "Unchanged",
        DiffCode.DIFFERENT: "Changed",
        DiffCode.FAILURE: "Refused",
    }
    return {
        **outcome.key._asdict(),
        "result": "Created" if outcome.is_new and outcome.forecast else results[outcome.code],
        "problems": [
            {"file": file, "line": line, "level": level, "message": text}
            for file, line, level, text in outcome.findings
        ],
        "changes": change_lines.as_json(outcome.changes),
        "forecast": outcome.forecast and forecast_lines.as_json(outcome.forecast),
    }
