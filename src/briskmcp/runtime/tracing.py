"""OpenTelemetry spans, with the trace context in `_meta`. With no tracer provider set, nothing is in the stack."""

import os
import sys
from typing import Literal

from briskmcp.protocol import meta
from briskmcp.protocol.errors import MCPError
from briskmcp.protocol.handler import Exchange, Handler, Middleware, Request, Result
from briskmcp.protocol.methods import name_of

_CARRIED = ("traceparent", "tracestate", "baggage")
_NAME_ATTRIBUTES = {
    "tools/call": "gen_ai.tool.name",
    "prompts/get": "gen_ai.prompt.name",
    "resources/read": "mcp.resource.uri",
}


def tracing_middleware(side: Literal["server", "client"]) -> list[Middleware]:
    # OpenTelemetry has two ways to set a provider: `opentelemetry.trace.set_tracer_provider`, and this variable. A
    # program that has used neither does not trace, and must not pay for the import at its start.
    if "opentelemetry.trace" not in sys.modules and "OTEL_PYTHON_TRACER_PROVIDER" not in os.environ:
        return []
    try:
        from opentelemetry import context, propagate, trace
    except ImportError:  # the variable may be meant for other programs
        return []

    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return []
    tracer = trace.get_tracer("briskmcp", meta.PACKAGE_VERSION)
    kind = trace.SpanKind.SERVER if side == "server" else trace.SpanKind.CLIENT

    async def traced(request: Request, exchange: Exchange, call_next: Handler) -> Result:
        method, name = request.method[:100], name_of(request.method, request.params)
        attributes = {"mcp.method.name": method, "mcp.protocol.version": str(request.meta.get(meta.VERSION))}
        title = method
        if name is not None and method in _NAME_ATTRIBUTES:
            attributes[_NAME_ATTRIBUTES[method]] = name[:1000]
            title = method if method == "resources/read" else f"{method} {name[:128]}"
        carrier = {key: value for key in _CARRIED if isinstance(value := request.meta.get(key), str)}
        token = context.attach(propagate.extract(carrier, context.get_current()))
        try:
            # An exception's text may hold secrets, so a span gets only its kind.
            with tracer.start_as_current_span(
                title, kind=kind, attributes=attributes, record_exception=False, set_status_on_exception=False
            ) as span:
                propagate.inject(carrier)
                fault = None
                try:
                    result = await call_next(request.replace(meta={**request.meta, **carrier}), exchange)
                    fault = "tool_error" if result.get("isError") else None
                    return result
                except Exception as error:
                    fault = str(error.code) if isinstance(error, MCPError) else type(error).__name__
                    raise
                finally:
                    if fault is not None:
                        span.set_attribute("error.type", fault)
                        span.set_status(trace.StatusCode.ERROR)
        finally:
            context.detach(token)

    return [traced]
