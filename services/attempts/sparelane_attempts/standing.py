"""Whether a provider still lets a method be charged, from all that it has said of it."""

from collections.abc import Iterable
from datetime import datetime
from typing import Final, get_args

from sparelane.rows import Row, replace
from sparelane_attempts.mandate import Mandate, Standing

# The worst last.
STANDINGS: Final[tuple[Standing, ...]] = get_args(Standing)


class News(Row):
    """Something that a provider said of its own mandate, which it names by `reference`."""

    id: int = 0
    provider: str
    reference: str
    event_id: str
    digest: str
    # Any word that is no Standing is kept, and changes nothing.
    state: str
    code: str
    effective_at: datetime
    observed_at: datetime


class Standings:
    def __init__(self, history: Iterable[News]) -> None:
        self._latest: dict[tuple[str, str], News] = {}
        self._heard: set[tuple[str, str, str]] = set()
        for news in history:
            self.hear(news)

    def hear(self, news: News) -> str:
        """Gives a verdict. A cancellation is final, whenever it comes and whatever follows it."""
        key = (news.provider, news.reference)
        if news.event_id and (*key, news.event_id) in self._heard:
            return "duplicate"
        self._heard.add((*key, news.event_id))
        if news.state not in STANDINGS:
            return "noted"
        last = self._latest.get(key)
        is_older = last and news.effective_at < last.effective_at and news.state != "cancelled"
        if is_older or (last and last.state == "cancelled"):
            return "stale"
        self._latest[key] = news
        return "apply"

    def apply(self, mandate: Mandate) -> Mandate:
        if not self._latest:
            return mandate
        for method in mandate.methods:
            saved = mandate.saved_as(method)
            said = {news.state for key in saved.references if (news := self._latest.get(key))}
            standing = [STANDINGS[0], *(each for each in STANDINGS if each in said)][-1]
            if standing != saved.standing:
                mandate = mandate.knowing(replace(saved, standing=standing))
        return mandate
