"""The services as a client of the generated stubs sees them."""

import pytest
from calls import bearer, channel, refused
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub

from sparelane.bills.v1 import bills_pb2 as pb
from sparelane.bills.v1.bills_pb2_grpc import BillServiceStub
from sparelane.core.v1.core_pb2 import Events
from sparelane.core.v1.runtime_pb2 import ReadEventsRequest, StatusRequest
from sparelane.core.v1.runtime_pb2_grpc import RuntimeServiceStub
from sparelane.runtime.contracts import EVERYONE, RPCS


@pytest.fixture
async def bills(world):
    async with channel(world, "bills") as opened:
        yield opened


async def test_health_needs_no_key(world):
    for service in world.stack.ready.grpc:
        async with channel(world, service) as opened:
            answer = await HealthStub(opened).Check(HealthCheckRequest())
        assert answer.status == HealthCheckResponse.SERVING


async def test_reflection_describes_each_service_but_only_to_a_key(world):
    for service in world.stack.ready.grpc:
        own = {rpc.path.split("/")[1] for rpc in RPCS if rpc.owner in (service, EVERYONE)}
        requests = [
            ServerReflectionRequest(list_services=""),
            *(ServerReflectionRequest(file_containing_symbol=name) for name in own),
        ]
        async with channel(world, service) as opened:
            ask = ServerReflectionStub(opened).ServerReflectionInfo
            # With no request: writing one would race with the refusal.
            keyless = await refused(ask().read())
            answers = ask(iter(requests), metadata=bearer(world.operator.key))
            listed, *files = [answer async for answer in answers]

        assert keyless == ("UNAUTHENTICATED", "UNAUTHENTICATED")
        assert own <= {each.name for each in listed.list_services_response.service}
        assert all(each.file_descriptor_response.file_descriptor_proto for each in files)


@pytest.mark.parametrize("as_operator", [False, True])
async def test_a_bill_submitted_through_the_stubs_is_collected(world, merchant, bills, as_operator):
    customer = await merchant.customer()
    await merchant.mandate(customer, "ok")
    terms = merchant.terms(customer, due_date=world.day(3))
    if as_operator:
        terms["merchant_id"] = merchant.id
    stub, key = BillServiceStub(bills), bearer((world.operator if as_operator else merchant).key)

    request = pb.BatchCreateBillsRequest(bills=[terms, terms | {"amount_cents": 0}])
    good, bad = (await stub.BatchCreateBills(request, metadata=key)).results
    await world.advance(days=1)

    assert (bad.error.row, bad.error.code) == (2, "INVALID_FIELD")
    bill = await stub.GetBill(pb.GetBillRequest(id=good.bill.id), metadata=key)
    assert (bill.state, bill.merchant_id) == (pb.Bill.COLLECTED, merchant.id)
    assert await world.charges({"id": bill.id}) == [("succeeded", 10_000)]


async def test_errors_pair_a_canonical_code_with_a_reason(merchant, bills):
    terms = merchant.terms(await merchant.customer(), version=2)
    await merchant.post("/v1/bills", **terms)

    async def create(**changes):
        request = pb.CreateBillRequest(**terms | changes)
        return await refused(
            BillServiceStub(bills).CreateBill(request, metadata=bearer(merchant.key))
        )

    assert await create(version=1) == ("ABORTED", "STALE_VERSION")
    assert await create(amount_cents=1) == ("ALREADY_EXISTS", "VERSION_CONFLICT")
    assert await create(customer_reference="x") == ("INVALID_ARGUMENT", "UNKNOWN_CUSTOMER")
    assert await create(amount_cents=-1) == ("INVALID_ARGUMENT", "INVALID_FIELD")
    assert await create(idempotency_key="a\0b") == ("INVALID_ARGUMENT", "INVALID_FIELD")


async def test_read_events_has_no_gaps_resumes_and_follows(world, merchant, bills):
    stub, key = RuntimeServiceStub(bills), bearer(world.operator.key)
    customer = (await merchant.bill("ok"))["customer_reference"]
    await world.advance()

    whole = [entry async for entry in stub.ReadEvents(ReadEventsRequest(), metadata=key)]
    ends = [entry.last_sequence for entry in whole]
    assert [entry.first_sequence - 1 for entry in whole] == [0, *ends[:-1]]
    assert ends[-1] == (await stub.Status(StatusRequest(), metadata=key)).head

    missed = await merchant.post("/v1/bills", **merchant.terms(customer))
    resumed = stub.ReadEvents(ReadEventsRequest(after_sequence=ends[-1], follow=True), metadata=key)
    first = await resumed.read()
    later = await merchant.post("/v1/bills", **merchant.terms(customer))
    second = await resumed.read()
    resumed.cancel()

    assert (first.first_sequence, first.previous_digest) == (ends[-1] + 1, whole[-1].digest)
    subjects = [Events.FromString(entry.events).events[0].subject_id for entry in (first, second)]
    assert subjects == [missed["id"], later["id"]]
