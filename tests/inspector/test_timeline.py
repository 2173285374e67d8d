"""Rows from the bytes of the wire."""

import json
import shlex

from hypothesis import given, strategies as st

from briskmcp import WireEvent
from briskmcp.inspector.timeline import MAX_SHOWN, Timeline, curl_command


class Parts(list):
    def record(self, kind, **fields):
        self.append(fields)


def rows_of(*events):
    parts, rows = Parts(), {}
    timeline = Timeline(parts)
    for event in events:
        timeline(event)
    for part in parts:
        row = rows.setdefault(part["row"], {"title": part.get("title"), "outcome": None, "texts": []})
        row["outcome"] = part.get("outcome", row["outcome"])
        row["texts"] += filter(None, [part.get("text")])
    return list(rows.values())


def line(direction, **message):
    return WireEvent(direction, json.dumps(message).encode())


def post(number, **message):
    return WireEvent("sent", json.dumps(message).encode(), "POST http://127.0.0.1/mcp", {}, number)


def response(number, status, kind, *chunks):
    head = WireEvent("received", b"", status, {"Content-Type": kind}, number)
    body = [WireEvent("received", chunk, number=number) for chunk in chunks]
    return [head, *body, WireEvent("received", number=number, ended=True)]


def test_replies_find_their_requests_in_any_order_and_either_direction():
    rows = rows_of(
        line("sent", id=1, method="tools/call"),
        line("sent", id=2, method="tools/list"),
        line("received", id=1, method="roots/list"),
        line("received", id="2", error={"code": 1, "message": "No"}),
        line("sent", id=1, result={}),
        WireEvent("received", b"Starting up"),
    )
    assert [(row["title"], row["outcome"]) for row in rows] == [
        ("tools/call", None),
        ("tools/list", "error"),
        ("roots/list", "ok"),
        ("not JSON-RPC", None),
    ]


def test_an_http_request_that_gets_no_reply_ends_with_what_happened():
    refused = [post(1, id=1, method="a"), *response(1, "502", "text/html", b"<h1>Bad ", b"gateway")]
    broken = [post(2, id=2, method="b"), WireEvent("received", number=2, ended=True)]
    rows = rows_of(*refused, *broken)
    assert [row["outcome"] for row in rows] == ["HTTP 502", "closed"]
    assert rows[0]["texts"][1] == "<h1>Bad gateway"


def test_a_large_message_is_cut_short_and_still_ends_its_row():
    [row] = rows_of(line("sent", id=1, method="a"), line("received", result={"text": "x" * MAX_SHOWN}, id=1))
    assert (row["outcome"], len(row["texts"][1])) == ("ok", MAX_SHOWN)


@given(st.integers(1, 80))
def test_a_stream_gives_the_same_messages_however_it_is_split(size):
    messages = ['{"method": "notifications/progress", "params": {"message": "é"}}', '{"id": 1, "result": {}}']
    stream = "".join(f"data: {message}\r\n\r\n" for message in messages).encode()
    chunks = [stream[start : start + size] for start in range(0, len(stream), size)]
    [row] = rows_of(post(1, id=1, method="a"), *response(1, "200", "text/event-stream", *chunks))
    assert (row["outcome"], row["texts"][1:]) == ("ok", messages)


_VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from(["tools/call", "notifications/cancelled"]),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from("id method params result error name".split()), inner)
    ),
    max_leaves=8,
)


@given(st.lists(st.binary() | _VALUES.map(lambda value: json.dumps(value).encode()), max_size=4))
def test_whatever_a_server_writes_lands_in_a_row_with_a_title(lines):
    rows = rows_of(*(WireEvent("received", data) for data in lines))
    assert all(isinstance(row["title"], str) for row in rows)
    assert sum(len(row["texts"]) for row in rows) == len(list(filter(None, lines)))


@given(st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1))
def test_text_in_a_curl_command_stays_one_word(text):
    command = curl_command(WireEvent("sent", text.encode(), f"POST http://127.0.0.1/{text}", {"Mcp-Name": text}, 1))
    words = shlex.split(command.replace(" \\\n", ""))
    assert words[-5:] == [f"http://127.0.0.1/{text}", "-H", f"Mcp-Name: {text}", "--data-raw", text]
