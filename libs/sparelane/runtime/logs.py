"""Structured logs: a JSON object a line, and the same record by OTLP."""

import json
import logging
from datetime import UTC, datetime
from typing import Any, Final

from opentelemetry.logs import Logger, SeverityNumber

from sparelane.runtime import redaction, telemetry
from sparelane.runtime.faults import log

_SEVERITIES: Final = {"WARNING": "WARN", "CRITICAL": "FATAL"}


def about(subject: telemetry.Subject) -> dict[str, Any]:
    """The `extra` of a line about a bill, a payment or an event."""
    return {"ids": telemetry.ids_of(subject), "traceparent": getattr(subject, "traceparent", "")}


def tell(trouble: str, about_id: str, subject: telemetry.About, traceparent: str) -> None:
    log.info("%s: %s", trouble, about_id, extra=about(subject) | {"traceparent": traceparent})


def _traceparent(record: logging.LogRecord) -> str:
    return getattr(record, "traceparent", "") or telemetry.current_traceparent()


def _ids(record: logging.LogRecord) -> dict[str, str]:
    return {name: value for name, value in getattr(record, "ids", {}).items() if value}


def _error(record: logging.LogRecord) -> BaseException | None:
    return record.exc_info[1] if record.exc_info else None


class JsonLines(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname,
            "service": self._service,
            "message": redaction.message_of(record),
            **_ids(record),
        }
        if traceparent := _traceparent(record):
            line |= {"trace_id": telemetry.trace_id(traceparent), "span_id": traceparent[36:52]}
        if error := _error(record):
            line["exception"] = redaction.trace_of(error)
        return json.dumps(line)


class Exported(logging.Handler):
    def __init__(self, logger: Logger) -> None:
        super().__init__()
        self._logger = logger
        # A failure to export must not make more to export.
        self.addFilter(lambda record: not record.name.startswith(("opentelemetry", "urllib3")))

    def emit(self, record: logging.LogRecord) -> None:
        level = _SEVERITIES.get(record.levelname, record.levelname)
        attributes = {f"sparelane.{name}": value for name, value in _ids(record).items()}
        if error := _error(record):
            attributes |= {
                "exception.type": type(error).__name__,
                "exception.message": redaction.describe(error),
                "exception.stacktrace": redaction.trace_of(error),
            }
        self._logger.emit(
            timestamp=int(record.created * 1e9),
            context=telemetry.context_of(_traceparent(record)),
            severity_number=SeverityNumber.__members__.get(level),
            severity_text=level,
            body=redaction.message_of(record),
            attributes=attributes,
        )
