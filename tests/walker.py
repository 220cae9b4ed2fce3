"""Makes any call of the contracts about objects that really exist, by gRPC and by each route.

Requests are built from the protos, and objects are found through the List calls, so a new RPC
usually needs nothing here. If its fields' rules do not say enough, add to `GIVEN`. If its objects
cannot be made by their Create call alone, add to `furnish`.
"""

import itertools
import json
import re
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

import aiohttp
import grpc
from agents import delegate
from calls import ROUTES, bearer, cause, channel, servers
from google.protobuf.json_format import ParseDict
from google.protobuf.message_factory import GetMessageClass
from merchant_server import merchant_server
from pydantic.alias_generators import to_snake
from world import CONSENT

from buf.validate import validate_pb2
from sparelane.core.v1.core_pb2 import MERCHANT
from sparelane.json_shapes import TIMESTAMP, writer
from sparelane.messages import is_date
from sparelane.runtime.contracts import RPCS, batch_field
from sparelane.runtime.validation import required_fields

MERCHANTS_RPCS = [rpc for rpc in RPCS if MERCHANT in rpc.roles]

# By a field's name, or by its message's and its own. The latter kind is always sent.
GIVEN = {
    "consent": CONSENT,
    "methods": [{"rail": "card", "token": "ok"}],
    "return_url": "https://biller.example/",
    "AttachCaseEvidenceRequest.text": "Seen.",
    "CreatePayoutAccountRequest.token": "ok",
    "CreateSetupRequest.max_amount_cents": 1,
    "CreateWebhookEndpointRequest.event_types": ["payout.returned"],
    "TraceRequest.reference": lambda estate: estate.objects["bill"]["external_id"],
    "url": lambda estate: estate.webhook_url,
}

_numbers = itertools.count(1)


def single(rpc):
    """The call that a Batch… call repeats, or else the call itself."""
    if not (items := batch_field(rpc.request)):
        return rpc
    item = rpc.request.DESCRIPTOR.fields_by_name[items].message_type
    return next(each for each in RPCS if each.request.DESCRIPTOR is item)


def listed_kind(rpc):
    """What a List call lists, such as `webhook_endpoint`. None if its rows have no ids."""
    rows = rpc.response.DESCRIPTOR.fields_by_name.get("data")
    row = rows and rpc.descriptor.name.startswith("List") and rows.message_type
    return to_snake(row.name) if row and "id" in row.fields_by_name else None


def answered_kind(rpc):
    return listed_kind(rpc) or to_snake(rpc.response.DESCRIPTOR.name)


KINDS = sorted({listed_kind(rpc) for rpc in MERCHANTS_RPCS} - {None}, key=len)
_LISTED_AT = {path: listed_kind(rpc) for rpc, verb, path in ROUTES if verb == "GET"}


def kind_named(rpc, field):
    """The kind of object that a field of the call's request names, if any."""
    if field == "id":
        folders = (path.partition("/{id}")[0] for each, _, path in ROUTES if each is rpc)
        return next(filter(None, map(_LISTED_AT.get, folders)), answered_kind(rpc))
    noun = re.fullmatch(r"(\w+)_id|(customer)_reference", field)
    return noun and next((k for k in KINDS if f"_{k}".endswith(f"_{noun[1] or noun[2]}")), None)


def needed_fields(rpc):
    on_path = {name for each, _, path in ROUTES if each is rpc for name in _on_path(path)}
    return (required_fields(rpc.request) | on_path) - {"merchant_id"}


def _on_path(path):
    return re.findall(r"{(\w+)}", path)


class Estate:
    """A merchant, and one real object of each kind."""

    def __init__(self, wires, merchant, webhook_url):
        self.wires, self.merchant, self.webhook_url = wires, merchant, webhook_url
        self.objects = {}
        # All that would show its data: its own id, and those of its objects.
        self.marks = {merchant.id}

    def names(self, rpc):
        """Each field of the call's request that can name one of these objects, with its value."""
        rpc, named = single(rpc), {}
        answered = self.objects.get(answered_kind(rpc), {})
        for field in rpc.request.DESCRIPTOR.fields:
            if found := self.objects.get(kind_named(rpc, field.name)):
                value = found["reference" if field.name.endswith("_reference") else "id"]
                # Such as the bill that has a refund, for a call about refunds.
                fitting = field.name != "id" and answered.get(field.name)
                named[field.name] = fitting or value
        return named

    def request(self, rpc, **given):
        """The fields of a valid request about these objects. `given` goes into a batch's item."""
        if (item := single(rpc)) is not rpc:
            return {batch_field(rpc.request): [self.request(item, **given)]}
        needed, named = needed_fields(rpc), self.names(rpc)
        fields = self._sample(rpc.request.DESCRIPTOR, needed)
        return fields | {name: named[name] for name in needed & named.keys()} | given

    def _sample(self, message, needed):
        fields = {}
        for field in message.fields:
            always = f"{message.name}.{field.name}"
            if always in GIVEN or field.name in needed:
                value = GIVEN.get(always) or GIVEN.get(field.name) or self._value(field)
                fields[field.name] = value(self) if callable(value) else value
        return fields

    def _value(self, field):
        rules, world = field.GetOptions().Extensions[validate_pb2.field], self.merchant.world
        if inner := field.message_type:
            value = world.now.isoformat()
            if inner.full_name != TIMESTAMP:
                value = self._sample(inner, required_fields(GetMessageClass(inner)))
        elif field.enum_type:
            value = field.enum_type.values[1].name
        elif is_date(field):
            value = world.day(0)
        elif field.cpp_type == field.CPPTYPE_STRING:
            value = [*getattr(rules.string, "in"), f"Sample {next(_numbers)}"][0]
        else:
            value = True if field.cpp_type == field.CPPTYPE_BOOL else 1
        return [value] if field.is_repeated else value

    async def survey(self):
        """All that its List calls show. It notes the last object of each kind."""
        lists = {}
        for rpc in sorted(filter(listed_kind, MERCHANTS_RPCS), key=lambda r: len(needed_fields(r))):
            answer = await self.wires.by_grpc(rpc, self.request(rpc), self.merchant.key)
            rows = lists[rpc.descriptor.name] = json.loads(answer.text or "{}").get("data", [])
            self.marks |= {str(row["id"]) for row in rows if "_" in str(row["id"])}
            if rows:
                self.objects.setdefault(listed_kind(rpc), rows[-1])
        return lists


class Answer(NamedTuple):
    # Of the refusal, or of a batch's one item. Empty if the call was accepted.
    code: str
    text: str = ""


class Wires:
    """Every way to make a call: by gRPC, and by each route in the gateway's own schema."""

    def __init__(self, world, http, channels, schema):
        self._world, self._http, self._channels = world, http, channels
        self.routes = {}
        for path, operations in schema["paths"].items():
            for verb, operation in operations.items():
                name = operation["tags"][0], operation["summary"]
                self.routes.setdefault(name, []).append((verb.upper(), path))

    def of(self, rpc):
        """By name, a function of a request's fields and a key."""
        routes = self.routes.get((rpc.descriptor.containing_service.name, rpc.descriptor.name), ())
        ways = {}
        for service in servers(self._world, rpc):
            ways[f"{service} {rpc.path}"] = lambda f, k, at=service: self.by_grpc(rpc, f, k, at)
        for route in routes:
            ways[" ".join(route)] = lambda f, k, route=route: self._by_rest(*route, f, k)
        return ways

    async def by_grpc(self, rpc, fields, key, service=None):
        # On the wire, one answer is a stream of one.
        send = self._channels[service or rpc.owner].unary_stream(rpc.path)
        request = ParseDict(fields, rpc.request()).SerializeToString()
        try:
            answer = rpc.response.FromString(await send(request, metadata=bearer(key)).read())
        except grpc.aio.AioRpcError as error:
            return Answer(cause(error)[1])
        content = writer(answer.DESCRIPTOR)(answer)
        return _answer(content, json.dumps(content, default=str))

    async def _by_rest(self, verb, path, fields, key):
        rest = {name: value for name, value in fields.items() if name not in _on_path(path)}
        query = {name: str(value) for name, value in rest.items()}
        options = {"params": query} if verb == "GET" else {"json": rest}
        url = self._world.stack.ready.gateway + re.sub(r"{(\w+)}", lambda m: fields[m[1]], path)
        async with self._http.request(verb, url, headers=bearer(key), **options) as response:
            text = await response.text()
        content = json.loads(text) if "json" in response.content_type else {}
        return _answer(content, text) if response.ok else Answer(content["code"])


def _answer(content, text):
    error = [*content.get("results", ()), {}][0].get("error")
    return Answer(error["code"]) if error else Answer("", text)


@asynccontextmanager
async def open_wires(world):
    async with AsyncExitStack() as exits:
        http = await exits.enter_async_context(aiohttp.ClientSession())
        channels = {
            name: await exits.enter_async_context(channel(world, name))
            for name in world.stack.ready.grpc
        }
        yield Wires(world, http, channels, (await world.http.get("/openapi.json")).json())


@asynccontextmanager
async def furnish(world, count):
    """Merchants with one of everything. Their webhooks go to a server of their own, on loopback."""
    async with open_wires(world) as wires, merchant_server() as server:
        estates = [Estate(wires, await world.merchant(), server.url) for _ in range(count)]
        merchants = [estate.merchant for estate in estates]
        for merchant in merchants:
            await merchant.post("/v1/webhook-endpoints", url=server.url, event_types=["payout.*"])
            await merchant.pay_now("ok", amount_cents=98_765)
        await world.advance(days=7)
        async with world.controlled(dispute_days=0):
            for merchant in merchants:
                await merchant.pay_now("dispute")
                merchant.paid = await merchant.pay_now("ok", amount_cents=98_765)
            await world.advance(hours=1)
        for estate in estates:
            await _add_the_rest(estate)
        await world.advance()
        for estate in estates:
            await estate.survey()
        yield estates


async def _add_the_rest(estate):
    merchant = estate.merchant
    await merchant.refund(merchant.paid, 1)
    await merchant.post(
        f"/v1/bills/{merchant.paid['id']}/external-payments", amount_cents=1, reference="Cash"
    )
    (case,) = await merchant.list("/v1/cases", kind="DISPUTE")
    await merchant.post(f"/v1/cases/{case['id']}/comments", text="Asked the payer.")
    # So that a walk revokes this key, and not the one that it calls with.
    key = await merchant.post("/v1/keys", name="Reports", person="Bookkeeper", role="VIEWER")
    estate.objects |= {"bill": merchant.paid, "case": case, "key": key}
    estate.objects["customer"] = await merchant.get(f"/v1/customers/{merchant.paid['customer_id']}")
    agent = await delegate(merchant, "ok")
    await agent.propose(await agent.bill())
    estate.agent_key = agent.key
    gone = await merchant.post("/v1/customers", reference="gone", name="Test payer")
    estate.objects["erasure"] = await merchant.post(f"/v1/customers/{gone['id']}/erase")
    await estate.survey()
    for rpc in MERCHANTS_RPCS:
        kind = to_snake(rpc.descriptor.name).removeprefix("create_")
        if kind in KINDS and kind not in estate.objects:
            await estate.wires.by_grpc(rpc, estate.request(rpc), merchant.key)
            await estate.survey()
