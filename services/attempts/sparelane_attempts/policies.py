"""Each merchant's retry policy, and the record of every version that it has had."""

from collections.abc import Iterable

from sparelane.attempts.v1 import attempts_pb2 as pb
from sparelane.core.v1.core_pb2 import Event
from sparelane.defaults import default_settings
from sparelane.gateway.v1.gateway_pb2 import MerchantSettings
from sparelane.messages import data_of, to_message
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import SETTINGS_CHANGED, settings_of
from sparelane.runtime.reads import page
from sparelane_attempts.policy import Policy, policy_from
from sparelane_attempts.store import POLICIES


async def keep_versions(tx: Tx, events: list[Event]) -> None:
    """It commits with the copy of the settings, so no policy is used before it is stored."""
    changed = (data_of(e, MerchantSettings) for e in events if e.type in SETTINGS_CHANGED)
    await _keep(tx, [policy_from(each.id, each.retries) for each in changed])


async def in_force(tx: Tx, merchant_ids: Iterable[str]) -> dict[str, Policy]:
    """The defaults stand in for settings that have not arrived yet."""
    wanted = set(merchant_ids)
    settings = await settings_of(tx, wanted)
    missing = sorted(wanted - settings.keys())
    defaults = {each: policy_from(each, default_settings().retries) for each in missing}
    await _keep(tx, list(defaults.values()))
    return defaults | {each: policy_from(each, own.retries) for each, own in settings.items()}


async def _keep(tx: Tx, policies: list[Policy]) -> None:
    await POLICIES.insert(tx, policies, on_conflict="DO NOTHING")


async def list_policies(
    tx: Tx, request: pb.ListRetryPoliciesRequest
) -> pb.ListRetryPoliciesResponse:
    policies, cursor = await page(tx, POLICIES, request)
    data = [to_message(pb.RetryPolicy, policy) for policy in policies]
    return pb.ListRetryPoliciesResponse(data=data, next_cursor=cursor)
