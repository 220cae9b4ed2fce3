"""The queue and the making of files, inside `attempts` alone."""

import asyncio
import json

import pytest
from bank import accept, returns_file
from samples import at, attempt, mandate
from sqlalchemy.exc import DBAPIError

from sparelane.calendar import Calendar
from sparelane.payments.v1 import bank_files_pb2 as pb
from sparelane.provider.aba.file import BankFile, bank_day
from sparelane.provider.aba.store import FILES
from sparelane.provider.bank_accounts import Details, Vault
from sparelane.provider.profiles import connect_providers
from sparelane.provider.store import CALLS
from sparelane.refusal import Refusal
from sparelane.rows import replace
from sparelane.runtime import contracts
from sparelane.runtime.auth import ROOT
from sparelane.runtime.settings import Misconfigured
from sparelane_attempts.charges import CHARGES
from sparelane_attempts.mandate import Method
from sparelane_attempts.store import MANDATES
from sparelane_cli.stack.profiles import BANK_PROFILE


@pytest.fixture
def profile(lab, monkeypatch):
    def configure(**options):
        monkeypatch.setenv("SPARELANE_PROVIDERS", json.dumps({"bank": BANK_PROFILE | options}))

    return configure


def debits(service, amounts, **changes):
    token = Vault(service).seal(Details("062000", "12345678", "Ann"))
    method = Method(rail="becs", token=token, provider="bank")
    return [
        attempt(method=method, id=f"att_{n:06}", subject_id=f"bill_{n}", amount_cents=c, **changes)
        for n, c in enumerate(amounts)
    ]


async def until_none(service, table, *where):
    query = table.query(*where).limit(1)
    while await service.database.transact(lambda tx: table.fetch(tx, query)):  # noqa: ASYNC110
        await asyncio.sleep(0.02)


async def with_queue(lab, amounts, **terms):
    """A running service whose dispatcher has queued those debits."""
    service = await lab.built("attempts")
    payments = debits(service, amounts, status="CREATED", submitted_at=None)
    known = mandate(payments[0].saved_method, **terms)
    await service.database.transact(lambda tx: MANDATES.insert(tx, [known]))
    await lab.start(service)
    # There is no other service to catch up with.
    service.consumers = []
    await send(service, payments)
    return service


async def send(service, payments):
    async def store(tx):
        async with CHARGES.desk(tx, []) as desk:
            for payment in payments:
                desk.put(payment)
                desk.request(payment, "send")

    await service.database.transact(store)
    await until_none(service, CALLS)


async def call(service, request, caller=ROOT):
    """Then waits for the files to be at rest."""
    answer = await service.handlers[contracts.find(type(request), "attempts")](caller, request)
    await until_none(service, FILES, FILES.c.work_at.is_not(None))
    return answer


async def issue(service):
    file = await call(service, pb.IssueBankFileRequest())
    answer = await call(service, pb.DownloadBankFileRequest(id=file.id))
    return answer.file, accept(answer.content)


def refusal_of(file):
    return pb.CancelBankFileRequest(id=file.id, evidence="Portal", refused_by_bank=True)


async def statuses(lab, service):
    return dict(await lab.query(service, "SELECT status, count(*) FROM attempts GROUP BY 1"))


async def test_a_cap_on_lines_and_a_total_past_ten_digits_each_start_another_file(lab, profile):
    profile(lines_max=4, balancing_record=True, bsb="083047", account_number="7654321")
    most = 9_999_999_999
    service = await with_queue(lab, [1, 2, 3, 4, most - 4, 5, most + 1])

    files = [await issue(service) for _ in range(3)]

    assert [[(item.code, item.cents) for item in items] for _, items in files] == [
        [("13", 1), ("13", 2), ("13", 3), ("50", 6)],
        [("13", 4), ("13", most - 4), ("50", most)],
        [("13", 5), ("50", 5)],
    ]
    assert [file.is_full for file, _ in files] == [True, True, False]
    assert {items[-1][1:3] for _, items in files} == {("083-047", "7654321")}
    assert await lab.query(service, "SELECT code FROM attempts WHERE status = 'FAILED'") == [
        ("amount_too_large",)
    ]
    with pytest.raises(Refusal, match="NOTHING_QUEUED"):
        await issue(service)
    with pytest.raises(DBAPIError, match="one file only"):
        await lab.query(service, "UPDATE bank_lines SET state = 'QUEUED', file_id = ''")


async def test_a_file_of_several_batches_has_each_line_once_and_confirms_them_all(lab, profile):
    profile()
    service = await with_queue(lab, range(1, 1002))
    file, items = await issue(service)
    assert sorted(item.cents for item in items) == list(range(1, 1002))

    await call(service, pb.ImportReturnsRequest(content=returns_file((items[500], 6))))
    with pytest.raises(Refusal, match="BANK_FILE_PROCESSED"):
        await call(service, refusal_of(file))
    await call(service, pb.ConfirmBankFileRequest(id=file.id, evidence="Statement"))

    assert await statuses(lab, service) == {"SUCCEEDED": 1000, "DECLINED": 1}
    with pytest.raises(Refusal, match="TOO_MANY_RETURNS"):
        await call(service, pb.ImportReturnsRequest(content=returns_file(*[(items[0], 6)] * 2001)))


async def test_a_send_is_queued_once_and_a_cancellation_fences_one_that_comes_later(lab, profile):
    profile()
    service = await lab.service("attempts")
    bank, (sent, late) = connect_providers(service).by_name["bank"], debits(service, [1, 2])

    async def said(payment, *actions):
        return [(await bank.call(action, payment)).state for action in actions]

    assert await said(sent, "look_up", "send", "send", "look_up") == ["not_found", *["pending"] * 3]
    assert await said(late, "cancel", "send", "look_up") == ["cancelled"] * 3
    assert await lab.query(service, "SELECT amount_cents, state FROM bank_lines ORDER BY id") == [
        (1, "QUEUED"),
        (2, "WITHDRAWN"),
    ]


async def test_a_profile_is_live_unless_it_says_not_and_debits_need_their_user_id(lab, profile):
    service = await lab.service("attempts")
    profile(sandbox=False)
    with pytest.raises(Misconfigured, match="can move real money"):
        connect_providers(service)

    profile(debit_user_id=None)
    providers = connect_providers(service)
    assert providers.choose("mer_1", "becs").code == "NO_PROVIDER"
    assert providers.choose("mer_1", "payout").name == "bank"

    profile(account_number="1234567890")
    with pytest.raises(Misconfigured, match="account_number") as refused:
        connect_providers(service)
    assert "1234567890" not in str(refused.value)


async def test_a_debit_goes_into_no_file_that_is_dated_after_its_mandate_ends(lab, profile):
    profile(cut_off="08:00")
    service = await with_queue(lab, [1], expires_at=at("2027-03-10T00:00+11:00"))

    assert (await call(service, pb.IssueBankFileRequest())).processing_date == "2027-03-10"
    assert await lab.query(service, "SELECT code FROM attempts") == [("MANDATE_EXPIRED",)]


async def test_a_large_refusal_takes_two_and_a_revived_file_stops_its_replacement(lab, profile):
    profile()
    service = await with_queue(lab, [50_001])
    first, _ = await issue(service)
    second_person = ROOT._replace(person="second", hands=("second",))

    async def lodge(file, **flags):
        return await call(service, pb.LodgeBankFileRequest(id=file.id, evidence="Slip", **flags))

    async def download(file):
        return await call(service, pb.DownloadBankFileRequest(id=file.id))

    async def issue_with(**changes):
        (debit,) = debits(service, [50_001], status="CREATED", submitted_at=None)
        await send(service, [replace(debit, **changes)])
        return (await issue(service))[0]

    await lodge(first)
    asked = await call(service, refusal_of(first))
    assert (asked.state, asked.refusal_by) == (pb.BankFile.LODGED, "root")
    with pytest.raises(Refusal, match="SECOND_PERSON_REQUIRED"):
        await call(service, refusal_of(first))
    assert await statuses(lab, service) == {"PENDING": 1}
    await call(service, refusal_of(first), second_person)
    assert await statuses(lab, service) == {"FAILED": 1}

    replacement = await issue_with(id="att_again", lease_number=2)
    unrelated = await issue_with(id="att_other", subject_id="bill_other")
    await lodge(first)
    with pytest.raises(Refusal, match="BANK_FILE_REPEATS"):
        await download(replacement)
    assert (await download(unrelated)).content
    for person in ROOT, second_person:
        await call(service, refusal_of(first), person)
    assert (await download(replacement)).content

    await call(service, pb.ConfirmBankFileRequest(id=first.id, evidence="Statement"))
    for stopped in download, lodge:
        with pytest.raises(Refusal, match=f"BANK_FILE_REPEATS.*{first.id}"):
            await stopped(replacement)
    assert (await lodge(replacement, despite_repeats=True)).repeats == [first.id]


@pytest.mark.parametrize(
    ("lodged", "day"), [("11T10:00", 12), ("12T16:59", 12), ("12T17:00", 15), ("13T10:00", 15)]
)
def test_a_file_that_misses_fridays_cut_off_is_processed_on_monday(lodged, day):
    cut_off_at = at("2027-03-12T06:00Z")
    file = BankFile(
        id="dbf_1",
        provider="bank",
        processing_date=cut_off_at.date(),
        cut_off_at=cut_off_at,
        return_days=5,
        issued_by="root",
        created_at=at("2027-03-11T09:00+11:00"),
        lodged_at=at(f"2027-03-{lodged}+11:00"),
        work_at=None,
    )
    assert bank_day(Calendar(), file).day == day
