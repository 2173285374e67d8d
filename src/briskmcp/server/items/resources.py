"""A function as a resource or a resource template, and finding the one that a URI names."""

import copy
from collections.abc import Iterable
from typing import Any

from briskmcp import types
from briskmcp.lazy import computed_once
from briskmcp.protocol.codec import base64_text
from briskmcp.protocol.errors import (
    INTERNAL_ERROR,
    MCPError,
    ResourceError,
    ResourceNotFoundError,
    ToolError,
    clip,
    invalid_params,
)
from briskmcp.protocol.handler import JSON, Request, Result
from briskmcp.protocol.uri_template import UriTemplate
from briskmcp.protocol.uris import normal_form, parsable_form
from briskmcp.runtime.rounds import is_retry
from briskmcp.server.base_context import BaseContext
from briskmcp.server.items.catalog import CacheHint, Item
from briskmcp.server.items.paths import ResourceSecurity
from briskmcp.server.signature.function import Function
from briskmcp.server.values.content import Audio, Image, json_text, wire_form
from briskmcp.server.values.errors import InvalidOutputError, invalid_result, raise_if_exposed
from briskmcp.worker.registry import ItemOptions


def not_found(uri: str, why: str = "") -> MCPError:
    return invalid_params(why or f"Resource not found: {clip(uri)}", {"uri": uri[:8192]})


class Resource(Item):
    """A fixed URI is a template with no variables."""

    def __init__(
        self,
        function: Function,
        template: UriTemplate,
        definition: JSON,
        options: ItemOptions,
        *,
        hint: CacheHint,
        security: ResourceSecurity,
    ) -> None:
        from briskmcp.server.signature.arguments import Arguments

        address = {"uriTemplate": template.text} if template.variables else {"uri": parsable_form(template.text)}
        super().__init__(template.text, {**address, **definition}, options)
        _check_signature(function, template)
        self.function = function
        self.template = template
        self.takes_context = function.takes_context
        self._hint = hint
        self._security = security
        self._arguments = Arguments(function) if function.parameters or function.takes_extra else None

    @computed_once
    def normal_uri(self) -> str:
        return normal_form(self.key)

    def _values(self, uri: str) -> dict[str, Any]:
        if self._arguments is None:
            return {}
        values = self.template.match(uri) or {}
        if refused := self._security.validate(values):
            raise not_found(uri, f"Resource not found: {refused} may not be an absolute path or hold '..' or NUL")
        try:
            return self._arguments.validate(values)
        except ValueError as error:
            raise not_found(uri, f"Resource not found: {clip(uri)} does not fit {self.key}: {error}") from None

    async def run(self, request: Request, context: BaseContext | None) -> Result:
        uri = request.params["uri"]
        try:
            return await self.function(self._values(uri), context, lambda value: self._result(uri, value, context))
        except ResourceNotFoundError as error:
            raise not_found(uri, str(error)) from None
        except FileNotFoundError:
            raise not_found(uri) from None
        except (ResourceError, ToolError) as error:
            raise MCPError(INTERNAL_ERROR, str(error), {"uri": uri}) from None
        except InvalidOutputError as error:
            raise invalid_result(f"Resource {self.key}", error) from None
        except Exception as error:
            raise_if_exposed(error, f"Resource {self.key}", self.function.setting)
            raise

    def _result(self, uri: str, value: Any, context: BaseContext | None) -> Result:
        if isinstance(value, types.InputRequiredResult):
            return wire_form(value)
        # What depends on a user's answers is for that user, once.
        asked = context is not None and is_retry(context._run.request.params)
        varies = bool(self.scopes) or self.depends_on_caller
        members = (CacheHint() if asked else self._hint).members(varies=varies)
        if not isinstance(value, types.ReadResourceResult):
            return {"contents": self._contents(uri, value), **members}
        return {**wire_form(value), **members} if asked or varies else {**members, **wire_form(value)}

    def _contents(self, uri: str, value: Any) -> list[JSON]:
        items = value if isinstance(value, list) and value else [value]
        if all(isinstance(item, types.ResourceContents) for item in items):
            return [wire_form(item) for item in items]
        if isinstance(value, Image | Audio):
            kind, body = value.mime_type, {"blob": base64_text(value.data)}
        elif isinstance(value, bytes | bytearray):
            kind, body = "application/octet-stream", {"blob": base64_text(value)}
        elif isinstance(value, str):
            kind, body = "text/plain", {"text": value}
        else:
            kind, body = "application/json", {"text": json_text(value)}
        meta = {"_meta": copy.deepcopy(self.definition["_meta"])} if "_meta" in self.definition else {}
        return [{"uri": uri, "mimeType": self.definition.get("mimeType", kind), **body, **meta}]


def _check_signature(function: Function, template: UriTemplate) -> None:
    variables = {variable.name: variable for variable in template.variables}
    names = {parameter.name for parameter in function.parameters}
    if not function.takes_extra and (unknown := variables.keys() - names):
        raise ValueError(f"{template.text} has {sorted(unknown)}, which {function.name} does not take")
    for parameter in function.parameters:
        variable = variables.get(parameter.name)
        if parameter.default is parameter.empty and (variable is None or variable.in_query):
            raise ValueError(
                f"A URI of {template.text} may lack {parameter.name}: give it a default in {function.name}"
            )


class ResourceIndex:
    """Finds a URI in any spelling. Templates stand by their fixed beginning, so that a read tries few of them."""

    def __init__(self, fixed: Iterable[Resource], templates: Iterable[Resource]) -> None:
        self._fixed = {resource.normal_uri: resource for resource in reversed(list(fixed))}
        self._by_prefix: dict[str, list[Resource]] = {}
        for resource in templates:
            for prefix in {resource.template.prefix, resource.template.normal_prefix}:
                self._by_prefix.setdefault(prefix, []).append(resource)
        self._lengths = {len(prefix) for prefix in self._by_prefix}

    def find(self, uri: str) -> Resource | None:
        """A fixed URI wins, then the longest beginning, then what was added first."""
        normal = normal_form(uri)
        if normal in self._fixed:
            return self._fixed[normal]
        beginnings = {form[:length] for form in (uri, normal) for length in self._lengths}
        candidates = {resource for beginning in beginnings for resource in self._by_prefix.get(beginning, ())}
        for resource in sorted(candidates, key=lambda found: (-len(found.template.normal_prefix), found.position)):
            if resource.template.match(uri) is not None:
                return resource
        return None
