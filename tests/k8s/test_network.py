"""What the production overlay's network policies would let through, by the API's own rules."""

from ipaddress import ip_address, ip_network
from typing import NamedTuple

from manifests import DEPLOYED, pod, render
from programs import needs

from sparelane.runtime.contracts import EVERYONE, RPCS

pytestmark = needs("kubectl")


class End(NamedTuple):
    """A pod of ours, a pod in a namespace with those labels, or an address outside the cluster."""

    labels: dict | None = None
    namespace: dict | None = None
    address: str = ""


def pod_of(kind, name):
    return End(pod(render("production")[kind, name])["metadata"]["labels"])


def selects(selector, labels):
    if labels is None:
        return False
    wanted = [(key, [value]) for key, value in selector.get("matchLabels", {}).items()]
    for each in selector.get("matchExpressions", ()):
        assert each["operator"] == "In"
        wanted.append((each["key"], each["values"]))
    return all(labels.get(key) in values for key, values in wanted)


def is_peer(peer, end):
    ((kind, choice),) = peer.items()
    if kind == "ipBlock":
        blocks = [choice["cidr"], *choice.get("except", ())]
        inside = [b for b in blocks if end.address and ip_address(end.address) in ip_network(b)]
        return inside == blocks[:1]
    return selects(choice, end.labels if kind == "podSelector" else end.namespace)


def is_open(source, target, port):
    policies = [v["spec"] for (k, _), v in render("production").items() if k == "NetworkPolicy"]

    def lets(own, direction, peers, other):
        # The policy `default` shuts both directions for every pod of ours.
        return own.labels is None or any(
            any(each.get("port", port) == port for each in rule["ports"])
            and (peers not in rule or any(is_peer(peer, other) for peer in rule[peers]))
            for policy in policies
            if selects(policy["podSelector"], own.labels)
            for rule in policy.get(direction, ())
        )

    return lets(source, "egress", "to", target) and lets(target, "ingress", "from", source)


def test_every_call_that_the_protos_permit_gets_through():
    calls = {
        (caller, owner)
        for rpc in RPCS
        for caller in DEPLOYED
        for owner in DEPLOYED
        if {caller, "*"} & set(rpc.callers) and rpc.owner in (owner, EVERYONE)
    }
    # After a restore, each asks all the others how far they have read.
    assert len(calls) == len(DEPLOYED) ** 2
    for caller, owner in calls:
        for source in pod_of("Deployment", caller), pod_of("CronJob", f"{caller}-archive"):
            assert is_open(source, pod_of("Deployment", owner), 50051), (source, owner)


def test_a_service_and_its_jobs_reach_their_own_database_alone():
    for name in DEPLOYED:
        for kind, end in ("Deployment", ""), ("Job", "-migrate"), ("CronJob", "-archive"):
            databases = {each: End({"cnpg.io/cluster": f"{each}-db"}) for each in DEPLOYED}
            source = pod_of(kind, name + end)
            assert [each for each, db in databases.items() if is_open(source, db, 5432)] == [name]


def test_who_else_may_connect_and_be_connected_to():
    servers = {name: pod_of("Deployment", name) for name in DEPLOYED}
    nats, public, other = pod_of("StatefulSet", "nats"), End(address="203.0.113.1"), End(None, {})
    platform, monitoring = (
        End(None, {f"sparelane/{n}": "true"}) for n in ("platform", "monitoring")
    )

    def reaching(target, port):
        return {name for name, server in servers.items() if is_open(server, target, port)}

    def reached(source, port):
        return {name for name, server in servers.items() if is_open(source, server, port)}

    assert reaching(nats, 4222) == reaching(monitoring, 4317) == reaching(other, 53) == {*DEPLOYED}
    assert reached(platform, 50051) == reached(monitoring, 9464) == {*DEPLOYED}
    assert reaching(public, 443) == {*DEPLOYED} - {"bills", "ledger"}
    assert reached(public, 8443) == {"gateway"}
    assert reached(other, 50051) == reached(other, 9464) == reaching(nats, 6222) == set()
    assert reaching(End(address="10.0.0.1"), 443) == set()
    assert [is_open(each, nats, 4222) for each in (platform, other)] == [True, False]
    assert is_open(nats, nats, 6222)
