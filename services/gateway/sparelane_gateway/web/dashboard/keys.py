"""API keys, and the people who sign in without one."""

from functools import partial
from typing import Final

from starlette.responses import Response

from sparelane.gateway.v1 import keys_pb2 as pb
from sparelane_gateway.web.dashboard.frame import at, pages
from sparelane_gateway.web.forms import Field, Form
from sparelane_gateway.web.visit import Visit

_ROLE: Final = Field(
    "role",
    "Role",
    "select",
    options={
        "VIEWER": "Viewer: reads only",
        "DEVELOPER": "Developer: also customers, mandates and bills",
        "FINANCE": "Finance: also refunds, payouts and approvals",
        "ADMIN": "Admin: also keys, people and settings",
    },
)
_EXPIRY: Final = Field("expires_at", "Expires on", "date", required=False)


@pages.get("/keys")
async def keys(visit: Visit) -> Response:
    state = visit.choice("state", pb.Key.State) or pb.Key.ACTIVE
    listed = await visit.page(pb.ListKeysRequest(state=state), pb.ListKeysResponse)
    return visit.render("dashboard/keys.html", keys=listed)


@pages.form("/keys/new")
async def new_key(visit: Visit) -> Form:
    return Form(
        title="New API key",
        request=pb.CreateKeyRequest(),
        fields=[
            Field("name", "What it is for"),
            Field("person", "Who answers for it", hint="The audit log shows this name."),
            _ROLE,
            _EXPIRY,
        ],
        submit="Create key",
        back=at(visit, "/keys"),
        done=partial(_show_secret, visit),
    )


@pages.form("/keys/person")
async def new_person(visit: Visit) -> Form:
    hint = "As your identity provider has verified it."
    return Form(
        title="Add a person",
        intro="They sign in by single sign-on, and get no secret. For 72 hours they cannot approve"
        " what you ask for.",
        request=pb.CreateKeyRequest(name="Single sign-on"),
        fields=[Field("person", "Name"), Field("email", "Email", "email", hint), _ROLE, _EXPIRY],
        submit="Add person",
        back=at(visit, "/keys"),
        done="They can sign in now.",
    )


@pages.form("/keys/{id}/rotate")
async def rotate(visit: Visit) -> Form:
    return Form(
        title="Rotate this key",
        intro="A new key takes its place.",
        facts=await _facts(visit),
        request=pb.RotateKeyRequest(id=visit.path["id"], overlap_hours=24),
        fields=[Field("overlap_hours", "Hours for which the old key still works", "number")],
        submit="Rotate key",
        back=at(visit, "/keys"),
        done=partial(_show_secret, visit),
    )


@pages.form("/keys/{id}/revoke")
async def revoke(visit: Visit) -> Form:
    return Form(
        title="Revoke this key",
        intro="It stops at once and for good, and whoever signed in with it is signed out.",
        facts=await _facts(visit),
        request=pb.RevokeKeyRequest(id=visit.path["id"]),
        submit="Revoke key",
        danger=True,
        back=at(visit, "/keys"),
        done="The key has been revoked.",
    )


async def _facts(visit: Visit) -> dict[str, str]:
    key = await visit.call(pb.GetKeyRequest(id=visit.path["id"]), pb.Key)
    return {"Key": key.name, "Person": key.person, "Email": key.email, "Ends in": key.last4}


def _show_secret(visit: Visit, key: pb.Key) -> Response:
    back = at(visit, "/keys")
    return visit.render("dashboard/secret.html", what="API key", secret=key.secret, back=back)
