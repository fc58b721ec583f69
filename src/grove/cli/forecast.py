"""`grove forecast`."""

from datetime import UTC, datetime
from pathlib import Path

from grove.cli import CommandError, ForecastCode
from grove.cli.cluster import Session, run
from grove.cli.config import environment_for, load_config, with_bindings
from grove.cli.flags import Target
from grove.cli.screens import node_forecast as screen
from grove.cli.screens.lines import Terminal, warn
from grove.cli.survey import Survey, choose_nodes, survey
from grove.insight.topology import addresses
from grove.offline.node_forecast.inputs import Action, Scenario
from grove.offline.node_forecast.run import forecast_nodes


def run_forecast(
    target: Target,
    action: Action,
    names: list[str],
    selector: str | None,
    config: Path | None,
    *,
    unfold: bool,
    as_json: bool,
) -> ForecastCode:
    if bool(names) == (selector is not None):
        raise CommandError("name the nodes, or select them with -l, but not both (see --help)")
    settings = load_config(config)[0] if config else None

    async def read(session: Session) -> tuple[Survey, list[str]]:
        nodes, chosen = await choose_nodes(session, names, selector)
        return await survey(session, nodes, settings, for_drain=action is Action.DRAIN), chosen

    found, chosen = run(target, read)
    environment = with_bindings(environment_for(found.config), found.bindings)
    scenario, terminal = Scenario(action, chosen), Terminal()
    forecast = forecast_nodes(found.state, scenario, environment, datetime.now(UTC))
    places = addresses(found.state.nodes, environment.bindings)
    warn(gap.message for gap in found.gaps)
    if as_json:
        terminal.json(screen.as_json(forecast, places, found.gaps))
    else:
        terminal.show(screen.draw(forecast, places, terminal.width, folded=not unfold))
    return ForecastCode.SAFE if forecast.is_safe else ForecastCode.UNSAFE
