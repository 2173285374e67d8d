"""Results, questions and errors, reshaped to what an older revision knows. Nothing is changed in place."""

import os
from collections.abc import Callable
from typing import Any

from briskmcp.legacy.revisions import (
    FIRST,
    INITIALIZE,
    LAST,
    RESOURCE_NOT_FOUND,
    WITH_BATCHES,
    WITH_STRUCTURE,
    without,
    without_tasks,
)
from briskmcp.legacy.server.output_schemas import can_be_shown
from briskmcp.legacy.server.statuses import is_for_the_transport
from briskmcp.protocol import errors, meta, methods
from briskmcp.protocol.codec import encode
from briskmcp.protocol.errors import MCPError
from briskmcp.protocol.handler import JSON, Result
from briskmcp.protocol.shared_result import derived

_MODERN_MEMBERS = frozenset(["resultType", "ttlMs", "cacheScope", "_meta"])
# The members of a listed item, by the revision that brought each.
_SINCE = {"icons": LAST, "title": WITH_STRUCTURE, "outputSchema": WITH_STRUCTURE, "_meta": WITH_STRUCTURE}


def _each(items: Any, change: Callable[[JSON, str], JSON], version: str) -> Any:
    # Behind a gateway the items are a stranger's, and what is malformed passes as it is.
    return [change(item, version) if type(item) is dict else item for item in items] if type(items) is list else items


def reshape(method: str, modern: Result, version: str) -> Result:
    return derived(modern, version, lambda result: _result(method, result, version))


def _result(method: str, modern: Result, version: str) -> Result:
    result = {key: value for key, value in modern.items() if key not in _MODERN_MEMBERS}
    fields = modern.get("_meta")
    if type(fields) is dict and len(fields) > (meta.SERVER_INFO in fields):
        result["_meta"] = without(fields, meta.SERVER_INFO)
    if method == "tools/call":
        _reshape_call(result, version)
    elif method == "prompts/get" and version < WITH_STRUCTURE:
        result["messages"] = _each(result.get("messages"), _message, version)
    elif (member := methods.facts_of(method).items) in result:
        result[member] = _each(result[member], _tool if member == "tools" else _item, version)
    return result


def _reshape_call(result: Result, version: str) -> None:
    result.setdefault("content", [])
    if "structuredContent" in result:
        data = result["structuredContent"]
        if version < WITH_STRUCTURE:
            del result["structuredContent"]
            result["content"] = result["content"] or [{"type": "text", "text": encode(data).decode()}]
        elif type(data) is not dict:
            result["structuredContent"] = {"result": data}
    if version < WITH_STRUCTURE:
        result["content"] = _each(result["content"], _block, version)


def _block(block: JSON, version: str) -> JSON:
    if block.get("type") == "resource_link" and version < WITH_STRUCTURE:
        about = f" ({block['description']})" if block.get("description") else ""
        return {"type": "text", "text": f"Resource {block.get('name')}: {block.get('uri')}{about}"}
    if block.get("type") == "audio" and version == FIRST:
        resource = {"uri": "audio://inline", "mimeType": block.get("mimeType"), "blob": block.get("data")}
        return {"type": "resource", "resource": resource}
    return block


def _message(message: JSON, version: str) -> JSON:
    content = message.get("content")
    return {**message, "content": _block(content, version)} if type(content) is dict else message


def _item(item: JSON, version: str) -> JSON:
    return item if version == LAST else {key: value for key, value in item.items() if _SINCE.get(key, "") <= version}


def _tool(modern: JSON, version: str) -> JSON:
    tool = {**_item(modern, version)}
    if type(tool.get("inputSchema")) is dict:
        tool["inputSchema"] = _object_schema(tool["inputSchema"])
    output = tool.pop("outputSchema", None)
    tool.pop("execution", None)  # an older upstream's word on that era's tasks, which do not pass through
    if type(output) is dict and can_be_shown(output):
        tool["outputSchema"] = _object_schema(output)
    if version == FIRST:
        tool.pop("annotations", None)
    elif version == WITH_BATCHES and "title" in modern and type(hints := tool.get("annotations", {})) is dict:
        tool["annotations"] = {"title": modern["title"], **hints}
    return tool


def _object_schema(schema: JSON) -> JSON:
    schema = {**schema, "type": "object"}
    fields = schema.get("properties")
    if type(fields) is dict:
        schema["properties"] = {k: {} if v is True else {"not": {}} if v is False else v for k, v in fields.items()}
    return schema


def initialize_result(discovered: Result, name: str, version: str) -> Result:
    capabilities = without_tasks(discovered.get("capabilities"))
    if version == FIRST:
        capabilities.pop("completions", None)
    info = {"name": name, "version": "", **_item((discovered.get("_meta") or {}).get(meta.SERVER_INFO) or {}, version)}
    instructions = {"instructions": discovered["instructions"]} if discovered.get("instructions") else {}
    return {"protocolVersion": version, "capabilities": capabilities, "serverInfo": info, **instructions}


def question(method: str, params: JSON, version: str) -> JSON:
    if method == methods.SAMPLE and version == FIRST:
        return {**params, "messages": _each(params.get("messages"), _message, version)}
    if method != methods.ELICIT:
        return params
    if params.get("mode") == "url":
        return {"elicitationId": os.urandom(16).hex(), **params}
    schema = params.get("requestedSchema")
    if version == LAST or type(schema) is not dict or type(schema.get("properties")) is not dict:
        return params
    fields = {name: _form_field(field) for name, field in schema["properties"].items()}
    return {**without(params, "mode"), "requestedSchema": {**schema, "properties": fields}}


def _form_field(field: Any) -> Any:
    choices = field.get("oneOf") if type(field) is dict else None
    if type(choices) is not list or not all(type(choice) is dict and "const" in choice for choice in choices):
        return field
    names = [choice.get("title", choice["const"]) for choice in choices]
    return {**without(field, "oneOf"), "enum": [choice["const"] for choice in choices], "enumNames": names}


def error(method: str, modern: MCPError) -> MCPError:
    code = modern.code
    if code == errors.INVALID_PARAMS and method == "resources/read" and type(modern.data) is dict:
        code = RESOURCE_NOT_FOUND if "uri" in modern.data else code
    elif code == errors.MISSING_REQUIRED_CLIENT_CAPABILITY:
        code = errors.INVALID_REQUEST
    # Before there is a session, a 503 ends nothing, and tells a balancer or the host to try again.
    kept = is_for_the_transport(modern) or (method == INITIALIZE and modern.http_status == 503)
    status = modern.http_status if kept else 200
    return MCPError(code, modern.message, modern.data, http_status=status, http_headers=modern.http_headers)
