"""As much of Jira Data Center's REST API as the tests call. Each answer names the token that asked for it."""

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route


def _user(request):
    name = request.headers["authorization"].removeprefix("Bearer ")
    return {"name": name, "key": name, "displayName": name}


def _issue(request):
    fields = {"summary": "The lift is stuck", "status": {"name": "Open"}, "assignee": _user(request)}
    return {"id": "1", "key": "OPS-1", "fields": fields}


async def _comment(request):
    body = (await request.json())["body"]
    return JSONResponse({"id": "7", "body": body, "author": _user(request), "created": "2026-01-02T03:04:05.000+0000"})


def _get(path, answer, status=200):
    return Route(f"/rest/api/2/{path}", lambda request: JSONResponse(answer(request), status))


app = Starlette(
    routes=[
        _get("myself", _user),
        _get("field", lambda request: []),
        _get("issue/OPS-1", _issue),
        _get("issue/{key}", lambda request: {"errorMessages": ["Issue does not exist"]}, 404),
        _get("search", lambda request: {"total": 1, "startAt": 0, "maxResults": 10, "issues": [_issue(request)]}),
        Route("/rest/api/2/issue/OPS-1/comment", _comment, methods=["POST"]),
        _get("issue/OPS-1/comment", lambda request: {"comments": []}),
    ]
)
