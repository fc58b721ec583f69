"""The Grafana dashboard. `@` in a query stands for the labels that select the operator's series."""

import json
from typing import Any, NamedTuple

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_OPERATOR, _WORKLOADS = 'job="$job"', 'job="$job", namespace=~"$namespace"'
_COLUMNS, _WIDTH, _HEIGHT = 3, 8, 8


class Panel(NamedTuple):
    title: str
    unit: str
    queries: dict[str, str]
    """By legend."""


def _rate(metric: str, by: str) -> str:
    return f"sum by ({by}) (rate({metric}{{@}}[$__rate_interval]))"


def _increase(metric: str, by: str) -> str:
    return f"sum by ({by}) (increase({metric}{{@}}[$__rate_interval]))"


def _quantile(share: float, histogram: str, *by: str) -> str:
    return f"histogram_quantile({share}, {_rate(f'{histogram}_bucket', ', '.join([*by, 'le']))})"


def _spread(histogram: str) -> dict[str, str]:
    return {"median": _quantile(0.5, histogram), "p95": _quantile(0.95, histogram)}


def _one(title: str, unit: str, legend: str, query: str) -> Panel:
    return Panel(title, unit, {" ".join(f"{{{{{label}}}}}" for label in legend.split()): query})


_SETS = [
    _one("Gangs", "short", "phase reason", "sum by (phase, reason) (grove_podgangs{@})"),
    _one("Set replicas", "short", "state", "sum by (state) (grove_podcliqueset_replicas{@})"),
    _one("Units", "short", "state", "sum by (state) (grove_podcliqueset_units{@})"),
    _one(
        "Degraded sets",
        "short",
        "namespace podcliqueset reason",
        "max by (namespace, podcliqueset, reason) "
        '(grove_podcliqueset_condition{@, condition="Degraded"})',
    ),
    _one(
        "Sets, by what they wait for",
        "short",
        "reason",
        'sum by (reason) (grove_podcliqueset_condition{@, condition="Progressing"})',
    ),
    _one(
        "Pending gangs, by set",
        "short",
        "namespace podcliqueset",
        'sum by (namespace, podcliqueset) (grove_podgangs{@, phase="Pending"})',
    ),
    _one(
        "Gang terminations",
        "short",
        "namespace podcliqueset cause",
        f"{_increase('grove_gang_terminations_total', 'namespace, podcliqueset, cause')} > 0",
    ),
    _one("Rollouts", "short", "event", _increase("grove_rollouts_total", "event")),
]
_DRAINS = [
    _one(
        "Refused evictions",
        "short",
        "namespace podcliqueset reason",
        f"{_increase('grove_evictions_refused_total', 'namespace, podcliqueset, reason')} > 0",
    ),
    _one(
        "Longest wait of an eviction",
        "s",
        "namespace podcliqueset",
        "max by (namespace, podcliqueset) (grove_eviction_wait_seconds{@})",
    ),
    _one("Moves", "short", "cause", _increase("grove_moves_total", "cause")),
]
_TIMES = [
    Panel("Until a gang is scheduled", "s", _spread("grove_podgang_time_to_scheduled_seconds")),
    Panel("Until a gang is ready", "s", _spread("grove_podgang_time_to_ready_seconds")),
    Panel("Until a rollout ends", "s", _spread("grove_rollout_duration_seconds")),
]
_PROCESS = [
    _one("Leader", "short", "instance", "leader_election_master_status{@}"),
    _one("CPU", "percentunit", "instance", _rate("process_cpu_seconds_total", "instance")),
    _one("Memory", "bytes", "instance", "process_resident_memory_bytes{@}"),
    _one("Reconciles", "ops", "result", _rate("controller_runtime_reconcile_total", "result")),
    _one(
        "Time of a reconcile, p99",
        "s",
        "controller",
        _quantile(0.99, "controller_runtime_reconcile_time_seconds", "controller"),
    ),
    _one("Queued keys", "short", "controller", "sum by (controller) (workqueue_depth{@})"),
    _one(
        "Requests to the API server",
        "reqps",
        "method code",
        _rate("rest_client_requests_total", "method, code"),
    ),
    _one(
        "Time of an admission, p99",
        "s",
        "webhook",
        _quantile(0.99, "controller_runtime_webhook_latency_seconds", "webhook"),
    ),
    _one(
        "Until the certificate expires",
        "s",
        "instance",
        "grove_webhook_certificate_expiry_timestamp_seconds{@} - time()",
    ),
]
_ROWS = (
    ("Workloads", _WORKLOADS, _SETS),
    ("Node maintenance", _WORKLOADS, _DRAINS),
    ("Waiting times, in all namespaces", _OPERATOR, _TIMES),
    ("Operator", _OPERATOR, _PROCESS),
)


def as_json() -> str:
    panels: list[dict[str, Any]] = []
    top = 0
    for title, selector, row in _ROWS:
        panels.append({"type": "row", "title": title, "gridPos": _at(0, top, _COLUMNS * _WIDTH, 1)})
        for number, panel in enumerate(row):
            line, column = divmod(number, _COLUMNS)
            position = _at(column * _WIDTH, top + 1 + line * _HEIGHT, _WIDTH, _HEIGHT)
            panels.append(_graph(panel, selector) | {"gridPos": position})
        top = panels[-1]["gridPos"]["y"] + _HEIGHT
    everywhere = {"multi": True, "includeAll": True, "allValue": ".*"}
    variables = [
        {"name": "datasource", "type": "datasource", "query": "prometheus"},
        _variable("job", 'grove_build_info{job!=""}'),
        _variable("namespace", f"grove_podcliqueset_replicas{{{_OPERATOR}}}") | everywhere,
    ]
    dashboard = {
        "uid": "grove-operator",
        "title": "Grove",
        "schemaVersion": 39,
        "time": {"from": "now-6h", "to": "now"},
        "refresh": "1m",
        "templating": {"list": variables},
        "panels": [{"id": number} | panel for number, panel in enumerate(panels, 1)],
    }
    return json.dumps(dashboard, indent=1) + "\n"


def _graph(panel: Panel, selector: str) -> dict[str, Any]:
    return {
        "type": "timeseries",
        "title": panel.title,
        "datasource": _SOURCE,
        "fieldConfig": {"defaults": {"unit": panel.unit, "min": 0}, "overrides": []},
        "targets": [
            {"refId": name, "legendFormat": legend, "expr": query.replace("@", selector)}
            for name, (legend, query) in zip("AB", panel.queries.items(), strict=False)
        ],
    }


def _variable(label: str, series: str) -> dict[str, Any]:
    query = f"label_values({series}, {label})"
    return {"name": label, "type": "query", "datasource": _SOURCE, "query": query, "refresh": 2}


def _at(x: int, y: int, width: int, height: int) -> dict[str, int]:
    return {"x": x, "y": y, "w": width, "h": height}
