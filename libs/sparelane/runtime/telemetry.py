"""Trace context that follows a bill through calls, events and timers.

It travels as a W3C `traceparent` on rows and events, whose last digit says if it is sampled. That
digit is all that an unsampled bill costs at each step.
"""

import random
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, Final, Protocol, TypeVar

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import sampling
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import Link, Span, SpanKind
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from sparelane.core.v1.core_pb2 import Event
from sparelane.rows import replace

T = TypeVar("T")

_SAMPLED_DIGITS: Final = frozenset("13579bdf")
_SAMPLE: Final = sampling.Decision.RECORD_AND_SAMPLE
_SUBJECT: Final = "sparelane.subject_id"
_BATCH: Final = "sparelane.batch"

_tracer = trace.get_tracer("sparelane")
_propagator = TraceContextTextMapPropagator()
_chosen_trace_id = ContextVar("chosen_trace_id", default=0)


class Subject(Protocol):
    @property
    def merchant_id(self) -> str: ...
    @property
    def subject_id(self) -> str: ...


class About(Subject, Protocol):
    """Whose story an event belongs to. A row or another event will do."""

    @property
    def traceparent(self) -> str: ...


class Policy(sampling.Sampler, RandomIdGenerator):
    """Asks the operator's sampler about requests and new bills. A step follows its trace's flag."""

    usual: sampling.Sampler = sampling.ALWAYS_OFF

    def should_sample(
        self,
        parent_context: Context | None,
        trace_id: int,
        name: str,
        kind: SpanKind | None = None,
        attributes: Any = None,
        *others: Any,
        **named: Any,
    ) -> sampling.SamplingResult:
        if attributes and _SUBJECT in attributes:
            return sampling.ALWAYS_ON.should_sample(parent_context, trace_id, name)
        if attributes and attributes.get(_BATCH):
            # Bills' traces link to these, so they are kept at any ratio above zero.
            parent_context, trace_id = Context(), 0
        return self.usual.should_sample(parent_context, trace_id, name)

    def get_description(self) -> str:
        return self.usual.get_description()

    def generate_trace_id(self) -> int:
        return _chosen_trace_id.get() or super().generate_trace_id()


POLICY: Final = Policy()


def is_sampled(traceparent: str) -> bool:
    return traceparent[-1:] in _SAMPLED_DIGITS


def trace_id(traceparent: str) -> str:
    return traceparent[3:35]


def current_traceparent(span: Span | None = None) -> str:
    carrier: dict[str, str] = {}
    _propagator.inject(carrier, trace.set_span_in_context(span) if span else None)
    return carrier.get("traceparent", "")


def context_of(traceparent: str) -> Context:
    return _propagator.extract({"traceparent": traceparent})


def ids_of(about: Subject) -> dict[str, str]:
    ids = {"subject_id": about.subject_id, "merchant_id": about.merchant_id}
    return ids | {"bill_id": about.subject_id} if about.subject_id.startswith("bill_") else ids


def serving(
    name: str, headers: Mapping[str, str], *, is_batch: bool
) -> AbstractContextManager[Span]:
    """A span for an incoming call, in the caller's trace."""
    parent = _propagator.extract(headers)
    return _current(_tracer.start_span(name, parent, SpanKind.SERVER, {_BATCH: is_batch}))


def calling(name: str, about: About, **facts: str) -> AbstractContextManager[Span]:
    """A span for a call to the outside world."""
    if not is_sampled(about.traceparent):
        return nullcontext(trace.INVALID_SPAN)
    return _current(_start(name, about.traceparent, about, SpanKind.CLIENT, (), facts))


def new_trace(name: str) -> str:
    """For work on many bills that no one request caused, such as a payout."""
    span = _tracer.start_span(name, Context(), attributes={_BATCH: True})
    span.end()
    return current_traceparent(span)


def branch(name: str, traceparent: str) -> str:
    """A trace for one item of a batch, sampled by itself and linked to the call that brought it."""
    if not traceparent:
        return ""
    number = random.getrandbits(128)
    if POLICY.usual.should_sample(Context(), number, name).decision is not _SAMPLE:
        return f"00-{number:032x}-{traceparent[36:52]}-00"
    span = _start_root(name, number, Event(), [traceparent])
    span.end()
    return current_traceparent(span)


class Steps:
    """One transaction's spans. Only `end` records them, so a rolled-back try leaves none."""

    def __init__(self) -> None:
        self._spans: list[Span] = []
        # By subject: the step that caused what happens to it now.
        self._causes: dict[str, str] = {}

    def record(self, name: str, about: About, links: Sequence[str] = (), **facts: str) -> str:
        """Gives the context for what follows from the step."""
        parent = self._latest(about) if self._causes else about.traceparent
        if not is_sampled(parent):
            return parent
        return self._keep(_start(name, parent, about, SpanKind.INTERNAL, links, facts))

    def follow(self, events: Iterable[Event]) -> None:
        """What the transaction goes on to do to the events' subjects descends from them."""
        for event in events:
            if is_sampled(parent := event.traceparent):
                span = _start(f"process {event.type}", parent, event, SpanKind.CONSUMER, (), {})
                self._causes[event.subject_id] = self._keep(span)

    def insist(self, name: str, about: About) -> str:
        """Samples the subject's trace from here on, under the id that it has always had."""
        if is_sampled(latest := self._latest(about)):
            return latest
        # Nothing before this was recorded, so this is the root.
        span = _start_root(name, int(trace_id(latest) or "0", 16), about, ())
        if span.is_recording() or not latest:
            self._causes[about.subject_id] = latest = self._keep(span)
        return latest

    def carry(self, rows: Collection[T]) -> Collection[T]:
        """A row takes up its trace's flag, so that its timers and calls are sampled too."""
        return list(map(self._carry, rows)) if self._causes else rows

    def _carry(self, row: T) -> T:
        about: Any = row
        if about.subject_id not in self._causes or is_sampled(about.traceparent):
            return row
        return replace(about, traceparent=self._latest(about))  # type: ignore[no-any-return]

    def sampled(self, about: About) -> str:
        """The subject's trace context, or nothing if that is not sampled."""
        return latest if is_sampled(latest := self._latest(about)) else ""

    def end(self) -> None:
        for span in self._spans:
            span.end()

    def _latest(self, about: About) -> str:
        cause = self._causes.get(about.subject_id)
        return cause if cause and trace_id(about.traceparent) in cause else about.traceparent

    def _keep(self, span: Span) -> str:
        self._spans.append(span)
        return current_traceparent(span)


def _start(
    name: str,
    parent: str,
    about: About,
    kind: SpanKind,
    links: Sequence[str],
    facts: Mapping[str, str],
) -> Span:
    attributes = {f"sparelane.{key}": value for key, value in (ids_of(about) | {**facts}).items()}
    linked = (trace.get_current_span(context_of(each)).get_span_context() for each in links)
    return _tracer.start_span(
        name, context_of(parent), kind, attributes, [Link(each) for each in linked if each.is_valid]
    )


def _start_root(name: str, number: int, about: About, links: Sequence[str]) -> Span:
    token = _chosen_trace_id.set(number)
    try:
        return _start(name, "", about, SpanKind.INTERNAL, links, {})
    finally:
        _chosen_trace_id.reset(token)


def _current(span: Span) -> AbstractContextManager[Span]:
    # An error's text may quote the caller's input.
    return trace.use_span(
        span, end_on_exit=True, record_exception=False, set_status_on_exception=False
    )
