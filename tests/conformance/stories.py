"""Tests that take days share one run of the clock, as a simulated day is dear.

A story is a test that yields the time, or the span, that it waits for. Stories take turns, so one
may set a control around `world.advance()`, and must not hold one across a `yield`.
"""

import inspect
from datetime import datetime, timedelta

DAY = timedelta(days=1)
# From a success to its dispute or return. The money has been paid out by then.
DISPUTE_DAYS = 8
# From the start, which is a Monday, to when all has ended and been reported.
END = 25 * DAY


def story(tell):
    """`tell` takes `world`, `merchant` and the test's parameters."""

    async def test(request, faults, **_):
        if fault := faults[request.node.nodeid]:
            raise fault

    names = ["request", "faults", *list(inspect.signature(tell).parameters)[2:]]
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    test.__signature__, test.__name__, test.tell = (
        inspect.Signature(parameters),
        tell.__name__,
        tell,
    )
    return test


async def tell_together(world, items):
    """What each item's story raised, or None, by its id."""
    await world.advance_to_monday()
    stories = {"": world.background()}
    for item in items:
        given = {name: value for name, value in item.callspec.params.items() if name != "entry"}
        stories[item.nodeid] = item.function.tell(world, await world.merchant(), **given)

    faults, due = {}, dict.fromkeys(stories, world.now)
    while due:
        name = min(due, key=due.get)
        if due[name] > world.now:
            await world.advance(to=due[name].isoformat())
        try:
            wait = await anext(stories[name])
        except Exception as ended:
            faults[name] = None if isinstance(ended, StopAsyncIteration) else ended
            del due[name]
        else:
            is_span = isinstance(wait, timedelta)
            due[name] = world.now + wait if is_span else datetime.fromisoformat(wait)
    if fault := faults.pop(""):
        raise fault
    return faults
