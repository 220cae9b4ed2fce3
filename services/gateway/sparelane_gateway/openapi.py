"""The OpenAPI document of the REST routes."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, Final

from pydantic import TypeAdapter

from sparelane_gateway import problems, shapes
from sparelane_gateway.rest import Route

_REF: Final = "#/components/schemas/{model}"
_IDEMPOTENCY_KEY: Final = {
    "name": "Idempotency-Key",
    "in": "header",
    "schema": {"type": "string", "maxLength": 255},
}


def describe(routes: Sequence[Route]) -> dict[str, Any]:
    adapters: dict[Any, TypeAdapter[Any]] = {"problem": TypeAdapter(problems.Problem)}
    for route in routes:
        answer = shapes.answer_shape(route.rpc.response.DESCRIPTOR)
        adapters[route, "answer"] = TypeAdapter(str if route.media_type == "text/csv" else answer)
        if route.method == "POST" and not route.takes_file:
            adapters[route, "body"] = route.input
    found, definitions = TypeAdapter.json_schemas(
        [(key, "validation", adapter) for key, adapter in adapters.items()], ref_template=_REF
    )
    schemas = {key: schema for (key, _), schema in found.items()}
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Sparelane", "version": version("sparelane")},
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"key": []}],
    }


def _operation(route: Route, schemas: dict[Any, Any]) -> dict[str, Any]:
    method = route.rpc.descriptor
    parameters: list[Any] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in route.path_fields
    ]
    operation = {
        "operationId": re.sub(r"\W+", "_", f"{route.method.lower()}{route.path}").strip("_"),
        "summary": method.name,
        "tags": [method.containing_service.name],
        "parameters": parameters,
        "responses": {
            "200": _content("Done.", route.media_type, schemas[route, "answer"]),
            "default": _content("Refused.", problems.MEDIA_TYPE, schemas["problem"]),
        },
    }
    if route.takes_file:
        operation["requestBody"] = _content("", "application/octet-stream", {"type": "string"})
    if route.method == "POST" and not route.takes_file:
        parameters.append(_IDEMPOTENCY_KEY)
        operation["requestBody"] = _content("", "application/json", schemas[route, "body"])
    else:
        for name, schema in route.input.json_schema()["properties"].items():
            parameters.append({"name": name, "in": "query", "schema": schema})
    return operation


def _content(description: str, media_type: str, schema: object) -> dict[str, Any]:
    return {"description": description, "content": {media_type: {"schema": schema}}}
