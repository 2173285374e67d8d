"""The middleware that comes with FastMCP."""

import libcst as cst

from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import expression

_ONLY_LOG = ("LoggingMiddleware", "StructuredLoggingMiddleware", "TimingMiddleware", "DetailedTimingMiddleware")
# By class: its leading parameters with their defaults, and what ours is given.
_RATE_LIMITS = {
    "RateLimitingMiddleware": ({"max_requests_per_second": "10"}, "max(1, round(A * 2)), per=2"),
    "SlidingWindowRateLimitingMiddleware": ({"max_requests": "1", "window_minutes": "1"}, "A, per=60 * B"),
}


def rewrite(project: Project, source: Source) -> None:
    additions: dict[cst.CSTNode, cst.Attribute] = {
        call: method for call, method, _ in project.old_calls(source, "server.add_middleware")
    }
    for call in source.all(cst.Call):
        module, _, name = project.path(source, call.func).rpartition(".")
        if not module.startswith("fastmcp.server.middleware"):
            continue
        holder = source.parents[source.parents[call]]
        adding = additions.get(holder)
        if name in _ONLY_LOG or (name == "ErrorHandlingMiddleware" and "error_callback" not in source.code(call)):
            if adding or isinstance(holder, cst.List):
                _drop(source, call, holder)
                source.advise(call, f"{name} is left out: briskmcp logs errors itself, and traces with OpenTelemetry")
        elif name in _RATE_LIMITS and "get_client_id" not in source.arguments(call).keywords:
            parameters, template = _RATE_LIMITS[name]
            values = [
                source.arguments(call).get(keyword, place) or expression(default)
                for place, (keyword, default) in enumerate(parameters.items())
            ]
            parts = dict(zip("AB", values, strict=False))
            source.replace(call, expression(f'use.briskmcp.RateLimit({template}, key=lambda *_: "all")', **parts))
            source.advise(call, "RateLimit counts calls in fixed windows, over all replicas")
            if adding:
                source.replace(adding, expression("SERVER.middleware.append", SERVER=adding.value))


def _drop(source: Source, call: cst.Call, holder: cst.CSTNode) -> None:
    if isinstance(holder, cst.List):
        left = cst.ensure_type(source.replacements.get(holder, holder), cst.List).elements
        source.change(holder, elements=[element for element in left if element.value is not call])
    else:
        source.remove(holder)
