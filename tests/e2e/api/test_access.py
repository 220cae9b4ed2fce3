"""Who may call what, for every RPC and route in the contracts."""

import json
import re

import grpc
import pytest
from calls import ROUTES, call, cause, refused, servers
from google.protobuf.json_format import ParseDict
from merchant_server import merchant_server
from world import CONSENT, mandate_terms, refusal

from sparelane.core.v1.core_pb2 import MERCHANT, OPERATOR, SERVICE
from sparelane.runtime.contracts import RPCS, batch_field
from sparelane_cli.stack.keys import load_keys

# The same for every merchant.
SHARED = {"ListProviders", "ListBankingDays"}
MANDATE_VERBS = ("UpdateMandate", "ActivateMandate", "SuspendMandate", "ResumeMandate")
DISPUTE_CALLS = ("GetDispute", "GetDisputeEvidence", "SubmitDisputeEvidence", "AcceptDispute")
# These act on the caller's own merchant unless it names another, and may be refused for its state.
ON_OWN_MERCHANT = ("CreatePayout", "CreatePayoutAccount")
MERCHANTS_RPCS = [r for r in RPCS if MERCHANT in r.roles and r.descriptor.name not in SHARED]
MERCHANTS_ROUTES = [route for route in ROUTES if route[0] in MERCHANTS_RPCS]


def name(value):
    return getattr(value, "path", value).rpartition(".")[2]


@pytest.fixture(scope="module")
async def owner(table_world):
    """A merchant with one of everything."""
    world, owner = table_world, await table_world.merchant()
    owner.paid = await owner.bill("timeout_no_webhook", due_date=world.day(3))
    await world.advance(days=7)
    async with world.controlled(dispute_days=0):
        await owner.pay_now("dispute")
        owner.pending = await owner.bill("ok", due_date=world.day(3), amount_cents=98_765)
        await world.advance(days=1)
    owner.refunded = await owner.refund(owner.pending, 1)
    (owner.dispute,) = await owner.list("/v1/disputes")
    (owner.case,) = await owner.list("/v1/cases", kind="DISPUTE")
    await owner.post(f"/v1/cases/{owner.case['id']}/comments", text="Asked the payer.")
    (owner.account,) = await owner.list("/v1/payout-accounts")
    (owner.collection,) = await owner.collections(owner.paid)
    (owner.payout,) = await owner.list("/v1/payouts")
    owner.marks = [owner.id, owner.paid["id"], owner.payout["id"], CONSENT["evidence"]]
    owner.marks.append(owner.dispute["id"])
    owner.spare = None
    async with merchant_server() as owner.server:
        yield owner


async def webhook_request(owner, rpc):
    """About a new endpoint, which takes the place of the owner's others and has had a delivery."""
    path = "/v1/webhook-endpoints"
    for endpoint in await owner.list(path):
        await owner.post(f"{path}/{endpoint['id']}/delete")
    terms = {"url": owner.server.url, "event_types": ["payout.returned"]}
    endpoint_id = (await owner.post(path, **terms))["id"]
    event_id = (await owner.get("/v1/events", limit=1))["data"][0]["id"]
    await owner.post(f"{path}/{endpoint_id}/resend", event_id=event_id)
    requests = {
        "ListEvents": {"bill_id": owner.paid["id"]},
        "CreateWebhookEndpoint": terms,
        "ListWebhookEndpoints": {},
        "ResendEvent": {"endpoint_id": endpoint_id, "event_id": event_id},
        "ListWebhookDeliveries": {"endpoint_id": endpoint_id},
    }
    return requests.get(rpc.descriptor.name, {"id": endpoint_id})


async def request_about(owner, rpc, **more):
    """Fields that reach the owner's data."""
    if items := batch_field(rpc.request):
        item = rpc.request.DESCRIPTOR.fields_by_name[items].message_type
        (single,) = (each for each in RPCS if each.request.DESCRIPTOR is item)
        return {items: [await request_about(owner, single, **more)]}
    if rpc.descriptor.containing_service.name == "WebhookService":
        return more | await webhook_request(owner, rpc)
    if rpc.descriptor.containing_service.name == "KeyService":
        terms = {"name": "Reports", "person": "Bookkeeper", "role": "VIEWER"}
        key_id = (await owner.post("/v1/keys", **terms))["id"]
        requests = {"CreateKey": terms, "ListKeys": {}, "ListAuditLog": {"about_id": key_id}}
        return more | requests.get(rpc.descriptor.name, {"id": key_id})
    if rpc.descriptor.containing_service.name == "SetupService":
        terms = {"customer_reference": await owner.customer(), "rail": "card"}
        terms |= {"max_amount_cents": 1, "return_url": "https://biller.example/"}
        setup_id = (await owner.post("/v1/setups", **terms))["id"]
        requests = {"CreateSetup": terms, "ListSetups": {}}
        return more | requests.get(rpc.descriptor.name, {"id": setup_id})
    if rpc.descriptor.name in MANDATE_VERBS:
        terms = {"pending": rpc.descriptor.name == "ActivateMandate"}
        mandate = await owner.mandate(await owner.customer(), "ok", **terms)
        if rpc.descriptor.name == "ResumeMandate":
            await owner.post(f"/v1/mandates/{mandate['id']}/suspend")
        lower = {"max_amount_cents": 1} if rpc.descriptor.name == "UpdateMandate" else {}
        return more | {"id": mandate["id"]} | lower
    # One that every command can act on: it is overdue, and partly paid elsewhere.
    customer, world = owner.paid["customer_reference"], owner.world
    cash = {"amount_cents": 1_000, "reference": "cash"}
    if not owner.spare or (rpc.owner == "bills" and is_write(rpc)):
        bill = await owner.post("/v1/bills", **owner.terms(customer, due_date=world.day(-1)))
        owner.spare = bill, await owner.post(f"/v1/bills/{bill['id']}/external-payments", **cash)
        owner.marks.append(bill["id"])
    spare, payment = owner.spare
    on_spare, of_spare = {"id": spare["id"]}, {"bill_id": spare["id"]}
    of_paid = {"bill_id": owner.paid["id"]}
    requests = {
        "GetMerchant": {"merchant_id": owner.id},
        "GetSettings": {},
        "UpdateSettings": {},
        "CreateCustomer": {"reference": customer, "name": "Test payer"},
        "UpdateCustomer": {"id": spare["customer_id"], "name": "Test payer"},
        "GetCustomer": {"id": spare["customer_id"]},
        "ListCustomers": {"reference": customer},
        "CreateBill": owner.terms(customer),
        "CancelBill": on_spare,
        "HoldBill": on_spare,
        "ReleaseBill": on_spare,
        "RetryBill": on_spare,
        "SetPlan": on_spare | {"instalments": [{"amount_cents": 9_000, "due_date": world.day(9)}]},
        "PayBill": on_spare | {"version": 1, "amount_cents": 9_000},
        "RecordExternalPayment": of_spare | cash | {"reference": "more cash"},
        "ReverseExternalPayment": {"id": payment["id"]},
        "ListExternalPayments": of_spare,
        "GetBill": on_spare,
        "ListBills": {"customer_reference": customer},
        "ListBillChanges": of_paid,
        "CreateMandate": mandate_terms(customer, "ok"),
        "RevokeMandate": {"id": spare["mandate_id"], "effective_at": "2099-01-01T00:00:00Z"},
        "GetMandate": {"id": spare["mandate_id"]},
        "ListMandates": {},
        "ListMandateVersions": {"mandate_id": spare["mandate_id"]},
        "ListRetryPolicies": {},
        "ListAttempts": of_paid,
        "ListDecisions": of_paid,
        "GetBalance": {},
        "ListCollections": of_paid,
        "ListAllocations": {"payout_id": owner.payout["id"]},
        "GetRemittance": {"payout_id": owner.payout["id"]},
        "GetMerchantStatement": {"from_date": "2027-01-01", "to_date": world.day(0)},
        "GetPayout": {"id": owner.payout["id"]},
        "ListPayouts": {"id": owner.payout["id"]},
        **{each: {"id": owner.payout["id"]} for each in ["ApprovePayout", "CancelPayout"]},
        **{
            each: {}
            for each in ["CreatePayout", "ListPayoutAccounts", "ListRefunds", "ListDisputes"]
        },
        "CreatePayoutAccount": {"token": "ok"},
        **{
            f"{v}PayoutAccount": {"id": owner.account["id"]}
            for v in ("Approve", "Cancel", "Resume")
        },
        "CreateRefund": {"bill_id": owner.pending["id"], "amount_cents": 1},
        **{each: {"id": owner.refunded["id"]} for each in ["GetRefund", "CancelRefund"]},
        "KeepExcess": {"id": owner.collection["id"], "reason": "A credit."},
        **{each: {"id": owner.dispute["id"]} for each in DISPUTE_CALLS},
        "GetTimeline": of_paid,
        "Trace": {"reference": owner.paid["external_id"]},
        "ListCases": of_paid,
        **{each: {"id": owner.case["id"]} for each in ["GetCase", "AssignCase"]},
        **{
            each: {"id": owner.case["id"], "reason": "Seen."}
            for each in ["ProposeResolution", "ResolveCase"]
        },
        **{
            each: {"id": owner.case["id"], "text": "Seen."}
            for each in ["CommentOnCase", "AttachCaseEvidence"]
        },
        "ListCaseNotes": {"case_id": owner.case["id"]},
        "ListNotices": of_paid,
    }
    assert rpc.descriptor.name in requests, "Add a request for the new RPC above."
    return more | requests[rpc.descriptor.name]


def is_write(rpc):
    return "idempotency_key" in rpc.request.DESCRIPTOR.fields_by_name


def state_shown(owner, caller, rpc, fields):
    """A refusal for an object's state shows that object, as an answer would."""
    own = rpc.descriptor.name in ON_OWN_MERCHANT and "merchant_id" not in fields
    return caller.id if own else owner.id


async def assert_isolated(world, owner, rpc, ask):
    """`ask` gives the text of the answer, or None for a refusal. The owner's own is the control."""

    async def holdings():
        if not is_write(rpc):
            return None
        latest = owner.spare and await owner.refresh(owner.spare[0])
        return latest, await owner.list("/v1/mandates")

    def shows_owners(text, pending_cents):
        # A row's error repeats the id that was asked for.
        text = re.sub(r'detail"?: ".*?[^\\]"', "", text or "")
        return any(mark in text for mark in [*owner.marks, f": {pending_cents}"])

    stranger = await world.merchant()
    for claim in {}, {"merchant_id": owner.id}:
        fields = await request_about(owner, rpc, **claim)
        if is_write(rpc) or not claim:
            await world.advance()
        before, pending_cents = await holdings(), (await owner.balance())["pending"]
        assert not shows_owners(await ask(stranger, fields), pending_cents)
        assert await holdings() == before
        assert shows_owners(await ask(owner, fields), pending_cents)


@pytest.mark.parametrize("rpc", MERCHANTS_RPCS, ids=name)
async def test_no_rpc_shows_or_changes_another_merchants_data(table_world, owner, rpc):
    async def ask(caller, fields):
        request = ParseDict(fields, rpc.request())
        try:
            return str(await call(table_world, rpc.owner, rpc, request, caller.key))
        except grpc.aio.AioRpcError as error:
            status, reason = cause(error)
        if status in ("FAILED_PRECONDITION", "ALREADY_EXISTS"):
            return state_shown(owner, caller, rpc, fields)
        assert status == "NOT_FOUND" or reason == "UNKNOWN_CUSTOMER"
        return None

    await assert_isolated(table_world, owner, rpc, ask)


@pytest.mark.parametrize(("rpc", "method", "path"), MERCHANTS_ROUTES, ids=name)
async def test_no_route_shows_or_changes_another_merchants_data(
    table_world, owner, rpc, method, path
):
    async def ask(caller, fields):
        rest = {field: value for field, value in fields.items() if f"{{{field}}}" not in path}
        where = "params" if method == "GET" else "json"
        response = await caller.send(method, path.format_map(fields), **{where: rest})
        if caller is not owner and "{" in path:
            assert response.status_code == 404, response.text
        if response.is_success:
            return json.dumps(response.json())
        status, code = refusal(response)
        if status == 409:
            return state_shown(owner, caller, rpc, fields)
        assert status == 404 or code == "UNKNOWN_CUSTOMER"
        return None

    await assert_isolated(table_world, owner, rpc, ask)


def turned_away(world, owner, rpc):
    """Each key that may not make the call, and why not."""
    keys = load_keys(world.stack.data)
    roles = {MERCHANT: owner.key, OPERATOR: keys.operator, SERVICE: keys.service_key("sandbox")}
    too_weak = {key: "PERMISSION_DENIED" for role, key in roles.items() if role not in rpc.roles}
    return dict.fromkeys(["", "nonsense", owner.key[:-1]], "UNAUTHENTICATED") | too_weak


@pytest.mark.parametrize("rpc", RPCS, ids=name)
async def test_every_rpc_needs_a_key_of_the_right_role(table_world, owner, rpc):
    for service in servers(table_world, rpc):
        for key, why in turned_away(table_world, owner, rpc).items():
            assert await refused(call(table_world, service, rpc, rpc.request(), key)) in {
                (why, why),
                (why, "SERVICE_NOT_ALLOWED"),
            }


@pytest.mark.parametrize(("rpc", "method", "path"), ROUTES, ids=name)
async def test_every_route_needs_a_key_of_the_right_role(table_world, owner, rpc, method, path):
    for key, why in turned_away(table_world, owner, rpc).items():
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        response = await table_world.http.request(method, path, headers=headers)
        assert refusal(response) == (401 if why == "UNAUTHENTICATED" else 403, why)


def test_no_merchant_may_give_evidence_move_money_or_read_a_log():
    closed = {
        "Observe",
        "ResolveAttempt",
        "Reserve",
        "ReadEvents",
        "CreateMerchant",
        "AdvanceClock",
    }

    assert closed <= {rpc.descriptor.name for rpc in RPCS}
    assert closed.isdisjoint(rpc.descriptor.name for rpc in MERCHANTS_RPCS)
