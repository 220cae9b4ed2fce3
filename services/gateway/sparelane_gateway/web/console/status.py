"""How each service stands."""

from starlette.responses import Response

from sparelane.gateway.v1.gateway_pb2 import DeploymentStatus, GetStatusRequest
from sparelane_gateway.web.console.frame import pages
from sparelane_gateway.web.visit import Visit


@pages.get("/status")
async def status(visit: Visit) -> Response:
    services = (await visit.call(GetStatusRequest(), DeploymentStatus)).services
    return visit.render("console/status.html", services=services)
