"""The runtime's metrics, named as in controller-runtime so that dashboards for that fit."""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
SET_LABELS = ("namespace", "podcliqueset")
"""Of the metrics about one set. No two replicas report the same thing, so sums are right."""

RECONCILES = Counter(
    "controller_runtime_reconcile_total", "Reconciles, by how they ended.", ["controller", "result"]
)
RECONCILE_ERRORS = Counter(
    "controller_runtime_reconcile_errors_total", "Reconciles that failed.", ["controller"]
)
TERMINAL_ERRORS = Counter(
    "controller_runtime_terminal_reconcile_errors_total",
    "Reconciles that failed and are not retried. Always 0: every failure is retried.",
    ["controller"],
)
RECONCILE_PANICS = Counter(
    "controller_runtime_reconcile_panics_total", "Reconciles that crashed.", ["controller"]
)
RECONCILE_TIMEOUTS = Counter(
    "controller_runtime_reconcile_timeouts_total",
    "Reconciles that ran out of time. Always 0: only their requests have a limit.",
    ["controller"],
)
RECONCILE_SECONDS = Histogram(
    "controller_runtime_reconcile_time_seconds",
    "How long a reconcile takes.",
    ["controller"],
    buckets=SECONDS,
)
WORKERS = Gauge(
    "controller_runtime_max_concurrent_reconciles",
    "Reconciles that may run at once.",
    ["controller"],
)
ACTIVE_WORKERS = Gauge("controller_runtime_active_workers", "Reconciles under way.", ["controller"])

_QUEUE = ("name", "controller")
QUEUE_DEPTH = Gauge("workqueue_depth", "Keys that wait for a worker.", [*_QUEUE, "priority"])
QUEUE_ADDS = Counter("workqueue_adds_total", "Keys that joined the queue.", _QUEUE)
QUEUE_RETRIES = Counter("workqueue_retries_total", "Keys that were put back with a pause.", _QUEUE)
QUEUE_SECONDS = Histogram(
    "workqueue_queue_duration_seconds", "How long a key waits.", _QUEUE, buckets=SECONDS
)
WORK_SECONDS = Histogram(
    "workqueue_work_duration_seconds", "How long a worker has a key.", _QUEUE, buckets=SECONDS
)
UNFINISHED_SECONDS = Gauge(
    "workqueue_unfinished_work_seconds", "The summed age of the reconciles under way.", _QUEUE
)
LONGEST_RUNNING_SECONDS = Gauge(
    "workqueue_longest_running_processor_seconds",
    "The age of the oldest reconcile under way.",
    _QUEUE,
)

REQUESTS = Counter(
    "rest_client_requests_total", "Requests to the API server.", ["code", "method", "host"]
)
LEADING = Gauge("leader_election_master_status", "1 if this process is the leader.", ["name"])
