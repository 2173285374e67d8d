"""What a request is about: a tool, a prompt, a resource or a task."""

from typing import NamedTuple

from briskmcp.protocol.errors import invalid_params
from briskmcp.protocol.handler import JSON, Request
from briskmcp.protocol.methods import COMPLETE, METHODS, PROMPT, RESOURCE, facts_of


class Subject(NamedTuple):
    """`kind` is the plainest method that uses such a thing, as in the table of methods."""

    kind: str
    name: str


def _naming(request: Request) -> tuple[str, JSON]:
    """A method that names its subject as this request does, and the object that holds the name."""
    if request.method != COMPLETE:
        return request.method, request.params
    ref = request.params.get("ref")
    if type(ref) is not dict:
        raise invalid_params(f"{COMPLETE} needs a `ref` object")
    return PROMPT if ref.get("type") == "ref/prompt" else RESOURCE, ref


def subject_of(request: Request) -> Subject | None:
    """Raises MCPError when the name is missing, or when a server might read another one than we do."""
    method, holder = _naming(request)
    facts = facts_of(method)
    if facts.subject_param is None or facts.kind is None:
        return None
    name = holder.get(facts.subject_param)
    if type(name) is not str:
        raise invalid_params(f"{request.method} needs a `{facts.subject_param}` string")
    # Some JSON decoders match keys whatever their case.
    for members in (holder, request.params) if request.method == COMPLETE else (holder,):
        if len(set(map(str.casefold, members))) < len(members):
            raise invalid_params("Two members of params differ only in letter case")
    return Subject(facts.kind, name)


def renamed(request: Request, name: str) -> Request:
    """For a request that has a subject."""
    params = request.params.copy()
    if request.method == COMPLETE:
        method, ref = _naming(request)
        params["ref"] = {**ref, METHODS[method].subject_param: name}
    else:
        params[METHODS[request.method].subject_param or ""] = name
    return Request(request.method, params, request.meta, request.id)
