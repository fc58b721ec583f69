"""The metrics of admission. Every replica has its own."""

from prometheus_client import Counter, Gauge, Histogram

from grove.runtime.metrics import SECONDS, SET_LABELS

REFUSED_EVICTIONS = Counter(
    "grove_evictions_refused_total",
    "Evictions that this replica has refused, without dry runs.",
    [*SET_LABELS, "reason"],
)

# These have controller-runtime's names.
REQUESTS = Counter(
    "controller_runtime_webhook_requests_total",
    "Admission requests, by HTTP status. A refusal is answered with 200.",
    ["webhook", "code"],
)
LATENCY = Histogram(
    "controller_runtime_webhook_latency_seconds",
    "How long an admission request takes.",
    ["webhook"],
    buckets=SECONDS,
)
IN_FLIGHT = Gauge(
    "controller_runtime_webhook_requests_in_flight", "Admission requests under way.", ["webhook"]
)
PANICS = Counter("controller_runtime_webhook_panics_total", "Admission requests that crashed.")
