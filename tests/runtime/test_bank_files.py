"""The queue and the making of files, inside `attempts` alone."""

import asyncio
import json

import pytest
from bank import accept, returns_file
from pydantic import ValidationError
from samples import attempt, mandate
from sqlalchemy.exc import DBAPIError

from sparelane.payments.v1 import bank_files_pb2 as pb
from sparelane.provider.aba.store import FILES
from sparelane.provider.bank_accounts import Details, Vault
from sparelane.provider.profiles import connect_providers
from sparelane.provider.store import CALLS
from sparelane.refusal import Refusal
from sparelane.runtime import contracts
from sparelane.runtime.auth import ROOT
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


async def with_queue(lab, amounts):
    """A running service whose dispatcher has queued those debits."""
    service = await lab.built("attempts")
    payments = debits(service, amounts, status="CREATED", submitted_at=None)

    async def store(tx):
        await MANDATES.insert(tx, [mandate(payments[0].saved_method)])
        async with CHARGES.desk(tx, []) as desk:
            for payment in payments:
                desk.put(payment)
                desk.request(payment, "send")

    await service.database.transact(store)
    await lab.start(service)
    # There is no other service to catch up with.
    service.consumers = []
    await until_none(service, CALLS)
    return service


async def call(service, request):
    """Then waits for the files to be at rest."""
    answer = await service.handlers[contracts.find(type(request), "attempts")](ROOT, request)
    await until_none(service, FILES, FILES.c.work_at.is_not(None))
    return answer


async def issue(service):
    file = await call(service, pb.IssueBankFileRequest())
    answer = await call(service, pb.DownloadBankFileRequest(id=file.id))
    return answer.file, accept(answer.content)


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
    with pytest.raises(SystemExit, match="can move real money"):
        connect_providers(service)

    profile(debit_user_id=None)
    providers = connect_providers(service)
    assert providers.choose("mer_1", "becs").code == "NO_PROVIDER"
    assert providers.choose("mer_1", "payout").name == "bank"

    profile(account_number="1234567890")
    with pytest.raises(ValidationError, match="account_number") as refused:
        connect_providers(service)
    assert "1234567890" not in str(refused.value)
