"""Subjects share rows, and each story is still only its own."""

from functools import partial

from sparelane.core.v1.core_pb2 import Event
from sparelane_reconciler.timelines import keep_events, read_story


async def test_a_story_has_all_its_own_events_and_none_of_its_neighbours(lab):
    transact = (await lab.service("reconciler")).database.transact
    subjects = [f"bill_{n}" for n in range(45)]
    for step in 0, 2:
        events = [
            Event(type=f"step.{n}", subject_id=subject, recorded_micros=n)
            for n in (step, step + 1)
            for subject in subjects
        ]
        await transact(partial(keep_events, "bills", events=events))

    for subject in subjects:
        story = await transact(partial(read_story, subject_ids=[subject]))
        assert [(e.about_id, e.type) for e in story] == [(subject, f"step.{n}") for n in range(4)]
