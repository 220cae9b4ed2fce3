"""Pure rules. No address here is looked up or connected to."""

from datetime import UTC, timedelta
from ipaddress import ip_address
from typing import get_args

import pytest
from samples import NOW

from sparelane_attempts import dispute, mandate, setup
from sparelane_attempts import states as attempt
from sparelane_attempts.agents import proposal
from sparelane_bills import states as bill
from sparelane_notifier.webhooks import policy
from sparelane_notifier.webhooks.catalogue import CATALOGUE, check_filters, types_matching
from sparelane_notifier.webhooks.policy import Answer, next_try_at, retry_after_seconds, share_out
from sparelane_notifier.webhooks.targets import check_url, is_public
from sparelane_payouts import account, disbursement

NOT_PUBLIC = """
0.0.0.0 10.0.0.1 100.64.0.1 127.0.0.1 127.255.255.254 168.63.129.16 169.254.169.254 172.16.0.1
172.31.255.255 192.0.0.192 192.0.2.1 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
:: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:169.254.169.254 ::ffff:0:a00:1 64:ff9b::a00:1
64:ff9b:1::1 2001::1 2001:db8::1 2002:7f00:1:: fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1
"""
PUBLIC = "1.1.1.1 100.128.0.1 172.15.255.255 172.32.0.1 2606:4700::1111 64:ff9b::101:101"
LOCAL_HOSTS = """
localhost LOCALHOST. a.localhost printer.local metadata.google.internal bills 2130706433 127.1
0x7f000001 0x7f.0.0.0x1 0177.0.0.1 127.0.0.1. 0 \uff11\uff12\uff17.0.0.1 127\u30020.0.1
"""


def code(url, *, sandbox=False):
    refusal = check_url(url, sandbox=sandbox)
    return refusal and refusal.code


@pytest.mark.parametrize("address", [*NOT_PUBLIC.split(), *PUBLIC.split()])
def test_only_a_global_unicast_address_is_public(address):
    public, url = address in PUBLIC.split(), f"https://[{address}]/"
    if ":" not in address:
        url = f"https://{address}/"

    assert is_public(ip_address(address)) == public
    assert code(url) == (None if public else "URL_NOT_PUBLIC")


@pytest.mark.parametrize("host", LOCAL_HOSTS.split())
def test_a_local_name_or_a_disguised_address_is_refused(host):
    assert code(f"https://{host}/hook") in ("URL_NOT_PUBLIC", "INVALID_URL")


@pytest.mark.parametrize(
    "url",
    [
        "example.com/hook",
        "ftp://example.com",
        "https://",
        "https://[::1",
        "https://example.com:0",
        "https://example.com:99999",
        "https://example.com/a b",
        "https://example.com/\r\nHost:x",
        "https://user:password@example.com",
        "https://example.com@127.0.0.1",
    ],
)
def test_what_is_no_plain_web_url_is_refused_even_in_the_sandbox(url):
    assert code(url) == code(url, sandbox=True) == "INVALID_URL"


def test_only_the_sandbox_takes_http_and_loopback():
    assert code("https://hooks.example.com:8443/a?b=c") is None
    assert code("https://bücher.example.com") is None
    assert code("http://hooks.example.com") == "INVALID_URL"
    assert code("http://127.0.0.1:8000", sandbox=True) is None


def test_a_filter_is_a_type_a_family_or_everything():
    assert types_matching(["case.*", "bill.failed"]) == {
        "case.opened",
        "case.escalated",
        "case.resolved",
        "bill.failed",
    }
    assert types_matching(["*"]) == set(CATALOGUE)
    for name in "", "bill", "bill.coll*", "bill.collecting", "lease.*":
        assert check_filters("type", [name]).code == "UNKNOWN_EVENT_TYPE"


def test_the_catalogue_names_events_that_the_services_emit():
    tables = bill.MOVES, mandate.MOVES, attempt.ARRIVALS, dispute.MOVES, account.MOVES
    tables += (proposal.MOVES,)
    moves = {move.event for table in tables for move in table.values()}
    for arrival in disbursement.ARRIVALS.values():
        moves |= {arrival.payout_event, f"refund.{arrival.refund_state.lower()}"}
    moves |= {f"setup.{state.lower()}" for state in get_args(setup.State)}

    # These are no moves. Tests of a running stack see them.
    assert CATALOGUE.keys() - moves == {
        *("mandate.created", "case.opened", "case.escalated", "case.resolved", "refund.waiting"),
        *("payout.needs_approval", "payout_account.proposed", "erasure.completed"),
        *("agent.created", "agent.revoked"),
        *("dispute.deadline_near", "dispute.answer_refused", "dispute.reinstated"),
        *("mandate.method_cancelled", "mandate.method_resumed", "mandate.method_suspended"),
    }


def test_ten_tries_follow_the_standards_schedule_with_jitter():
    seconds = [5, 300, 1800, 7200, 18_000, 36_000, 50_400, 72_000, 86_400]
    failed = Answer("REJECTED", 500)
    firsts = set()
    for endpoint in "whe_1", "whe_2", "whe_3":
        *times, last = (next_try_at(failed, endpoint, tries=n, now=NOW) for n in range(1, 11))
        assert last is None
        for at, usual in zip(times, seconds, strict=True):
            assert usual <= (at - NOW).total_seconds() < usual * 1.1
        firsts.add(times[0])
    assert len(firsts) == 3


@pytest.mark.parametrize(
    ("answer", "tries", "then"),
    [
        (Answer("DELIVERED", 200), 1, None),
        (Answer("SKIPPED"), 1, None),
        (Answer("REJECTED", 410), 1, None),
        (Answer("REJECTED", 429, retry_after_seconds=60), 1, NOW + timedelta(minutes=1)),
        (Answer("REJECTED", 429, retry_after_seconds=60), 10, None),
        (Answer("INTERRUPTED"), 10, NOW),
        (Answer("INTERRUPTED"), 11, None),
    ],
)
def test_what_follows_an_answer(answer, tries, then):
    assert next_try_at(answer, "whe_1", tries=tries, now=NOW) == then


def test_retry_after_is_seconds_or_a_date_and_at_most_a_day():
    in_an_hour = (NOW + timedelta(hours=1)).astimezone(UTC).strftime("%a, %d %b %Y %H:%M:%S GMT")
    asked = {"120": 120, in_an_hour: 3600, "9" * 400: 86_400, "-5": 0, "soon": 0, "nan": 0}

    assert {each: retry_after_seconds(each, real_now=NOW) for each in asked} == asked


def test_an_endpoint_gets_its_own_share_and_no_more():
    shares = share_out(["hanging", "slow", "new", "quick"], {"hanging": 4, "slow": 3}, {"quick"})

    assert shares == {"slow": 1, "new": 4, "quick": 32}


def test_scarce_room_goes_first_to_those_with_nothing_in_flight():
    in_flight = {"others": policy.IN_FLIGHT_MAX - 3, "busy": 1}

    assert share_out(["busy", "a", "b"], in_flight, {"busy", "a", "b"}) == {"a": 1, "b": 1}
