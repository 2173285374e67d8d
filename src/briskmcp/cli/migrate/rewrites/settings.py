"""`server.settings`, which becomes `server.http_options`."""

import libcst as cst

from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.rewrites.hosts import ANY_HOST, LOOPBACK, OTHER_NAMES_ADVICE
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import expression, is_name, statements, text_of

HTTP_DEFAULTS = {
    "host": '"127.0.0.1"',
    "port": "8000",
    "streamable_http_path": '"/mcp"',
    "sse_path": '"/sse"',
    "message_path": '"/messages/"',
    "json_response": "False",
    "transport_security": "use.briskmcp.TransportSecuritySettings()",
}
# Setting one changes nothing that a client sees.
_IDLE = {"debug": "False", "stateless_http": "False", "mount_path": '"/"', "dependencies": "[]"}
_SECURITY = f'SERVER.http_options.get("transport_security") or {HTTP_DEFAULTS["transport_security"]}'


def rewrite(project: Project, source: Source) -> None:
    for node, _, path in project.old_members(source):
        name, settings = node.attr.value, node.value
        if path != f"server.settings.{name}" or not isinstance(settings, cst.Attribute):
            continue
        server, assignment = settings.value, source.assignment_to(node)
        if name == "log_level":
            source.replace(node, expression("SERVER.log_level", SERVER=server))
        elif name in _IDLE and assignment:
            source.remove(assignment)
        elif name in _IDLE:
            source.replace(node, expression(_IDLE[name]))
        elif name in HTTP_DEFAULTS and source.is_assigned(node):
            source.replace(node, expression(f'SERVER.http_options["{name}"]', SERVER=server))
            if name == "host" and assignment and text_of(assignment.value) not in LOOPBACK:
                source.advise(node, OTHER_NAMES_ADVICE)
            elif name == "transport_security" and assignment and is_name(assignment.value, "None"):
                source.replace(assignment.value, expression(ANY_HOST))
        elif name == "transport_security":
            _read_security(source, node, server)
        elif name in HTTP_DEFAULTS:
            source.replace(node, expression(f'SERVER.http_options.get("{name}", {HTTP_DEFAULTS[name]})', SERVER=server))


def _read_security(source: Source, node: cst.Attribute, server: cst.BaseExpression) -> None:
    """Ours cannot be changed in place, so a change of one member makes a new one."""
    current = expression(_SECURITY, SERVER=server)
    field = source.member_of(node)
    method = field and source.member_of(field)
    call = method and source.call_of(method)
    statement: cst.CSTNode
    if field and (assignment := source.assignment_to(field)):
        statement, value = assignment, assignment.value
    elif field and method and call and method.attr.value in ("append", "extend") and len(call.args) == 1:
        template = "[*NOW.FIELD, MORE]" if method.attr.value == "append" else "[*NOW.FIELD, *MORE]"
        statement = source.parents[call]
        value = expression(template, NOW=current, FIELD=field.attr.value, MORE=call.args[0].value)
    else:
        source.replace(node, expression(f"({_SECURITY})", SERVER=server))
        return
    template = 'SERVER.http_options["transport_security"] = use.dataclasses.replace(NOW, FIELD=VALUE)'
    line = statements(template, SERVER=server, NOW=current, FIELD=field.attr.value, VALUE=value)[0]
    source.replace(statement, cst.ensure_type(line, cst.SimpleStatementLine).body[0])
