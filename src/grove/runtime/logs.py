"""One log stream on standard error, as JSON or as text."""

import logging
import sys
from typing import Literal

import structlog
from structlog.typing import Processor


def configure(level: str, format_: Literal["json", "text"]) -> None:
    renderers: list[Processor]
    if format_ == "json":
        renderers = [
            structlog.processors.format_exc_info,
            structlog.processors.EventRenamer("msg"),
            structlog.processors.JSONRenderer(),
        ]
    else:
        # The default formatter would print local variables, tokens among them.
        plain, colors = structlog.dev.plain_traceback, sys.stderr.isatty()
        renderers = [structlog.dev.ConsoleRenderer(colors=colors, exception_formatter=plain)]
    processors: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="ts" if format_ == "json" else "timestamp"),
    ]
    structlog.configure(
        processors=[*processors, *renderers],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )

    libraries = logging.StreamHandler(sys.stderr)
    libraries.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=processors,
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *renderers],
        )
    )
    logging.basicConfig(handlers=[libraries], level=logging.WARNING, force=True)
    logging.getLogger("asyncio").addFilter(_is_no_hang_up)


def _is_no_hang_up(record: logging.LogRecord) -> bool:
    """uvloop reports an error when TLS has more to send to a peer that has just hung up."""
    cause = record.exc_info[1] if record.exc_info else None
    is_closed = isinstance(cause, RuntimeError) and "the handler is closed" in str(cause)
    return not (is_closed and record.getMessage().startswith("Fatal error on SSL protocol"))
