"""The admission server's metrics. All but the last are named as in controller-runtime."""

from prometheus_client import Counter, Gauge, Histogram

from grove.runtime.metrics import SECONDS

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
CERTIFICATE_READS = Counter("certwatcher_read_certificate_total", "Attempts to load a certificate.")
CERTIFICATE_ERRORS = Counter(
    "certwatcher_read_certificate_errors_total", "Attempts to load a certificate that failed."
)
CERTIFICATE_EXPIRY = Gauge(
    "grove_webhook_certificate_expiry_timestamp_seconds",
    "When the certificate that this replica serves expires.",
    ["mode"],
)
