"""Seeded property tests for each parser."""

import contextlib
import json
import re
import time
import tracemalloc

import pytest
from hypothesis import given, strategies as st

from briskmcp import Limits, MCPError
from briskmcp.protocol import codec, headers, jsonrpc, sse
from briskmcp.protocol.uri_template import UriTemplate
from briskmcp.protocol.weight import weigh
from briskmcp.transport.stdio.lines import LineSplitter

tricky = st.text('[]{}"\\ab,:é\n')
values = st.recursive(
    st.none() | st.integers() | tricky, lambda v: st.lists(v) | st.dictionaries(tricky, v), max_leaves=30
)


def depth(value):
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


def chunked(data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [data[begin:end] for begin, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007


cuts = st.lists(st.integers(0, 10_000), max_size=8)


@given(values, st.integers(1, 4))
def test_the_depth_limit_is_exact_whatever_strings_hold(value, limit):
    data = json.dumps(value).encode()
    if depth(value) <= limit:
        assert codec.parse(data, Limits(max_depth=limit)) == value
    else:
        with pytest.raises(MCPError, match="max_depth"):
            codec.parse(data, Limits(max_depth=limit))


members = st.sampled_from(["jsonrpc", "id", "method", "params", "_meta", "result", "error", "code", "progressToken"])
messages = st.recursive(
    st.sampled_from(["2.0", "tools/call", 1, 1.5, True, None, []]), lambda v: st.dictionaries(members, v)
)


@given(st.binary() | messages.map(lambda m: json.dumps({"jsonrpc": "2.0", **m} if isinstance(m, dict) else m).encode()))
def test_any_bytes_give_a_request_or_a_protocol_error(data):
    assert type(jsonrpc.guess_id(data)) in (int, str, type(None))
    with pytest.raises(MCPError):  # none of these has the required _meta
        jsonrpc.check_meta(jsonrpc.read_request(codec.parse(data, Limits())))


@given(st.lists(st.binary(max_size=20).map(lambda line: b"x" + line.replace(b"\n", b"") + b"x")), cuts)
def test_lines_do_not_depend_on_chunks(lines, cuts):
    seen = []
    splitter = LineSplitter(12, seen.append, lambda ends: seen.append(None))
    for chunk in chunked(b"\n".join(lines), cuts):
        splitter.feed(chunk)
    splitter.finish()
    assert seen == [line if len(line) <= 12 else None for line in lines]


@given(st.lists(st.lists(st.text("ab: é\u2028"), min_size=1, max_size=3)), st.sampled_from(["\n", "\r\n", "\r"]), cuts)
def test_events_do_not_depend_on_chunks_or_line_endings(events, newline, cuts):
    text = "\ufeff" + "".join(
        "".join(f"data: {line}\n: note\n" for line in lines) + f"id: {n}\n\n" for n, lines in enumerate(events)
    )
    parser = sse.EventParser(10_000)
    found = [event for chunk in chunked(text.replace("\n", newline).encode(), cuts) for event in parser.feed(chunk)]
    assert found == [("message", "\n".join(lines).encode()) for lines in events]
    assert parser.last_id == (str(len(events) - 1) if events else None)


@given(st.text() | st.text("=?base64 ").map("=?base64?{}?=".format))
def test_any_text_crosses_a_header_unchanged(text):
    value = headers.encode_value(text)
    assert re.fullmatch(r"([!-~]([ -~]*[!-~])?)?", value) and headers.decode_value(value) == text


word = st.text(min_size=1).filter(lambda text: "." not in text)


@given(
    st.data(),
    st.sampled_from(
        ["x://{a}/{b}", "x://h{/a,b}", "x://{a}{.b}", "x://h{;a,b}", "x://{a}{?b}", "x://h{?a}{&b}", "x://{a,b}"]
    ),
)
def test_matching_undoes_expansion(data, text):
    template, given_values = UriTemplate(text), {"a": data.draw(word), "b": data.draw(word)}
    assert template.match(template.expand(given_values)) == given_values


@given(st.text("{}ab+?&/*:,.#;1"), st.text("ab/?&=,.%#;"))
def test_any_template_is_refused_clearly_or_matches_safely(text, uri):
    with contextlib.suppress(ValueError):
        assert isinstance(UriTemplate(text).match(uri), dict | None)


@pytest.mark.parametrize(
    ("text", "uri", "expected"),
    [
        ("f://{+path}/{name}", "f://a/b/c%2Fd", {"path": "a/b", "name": "c/d"}),
        ("f://{name}.{ext}", "f://a.tar.gz", {"name": "a.tar", "ext": "gz"}),
        ("f://h{/parts*}", "f://h/a/b", {"parts": ["a", "b"]}),
        ("f://h{?tag*,n}", "f://h?n=1&tag=a+b&other=2&tag=c", {"tag": ["a+b", "c"], "n": "1"}),
        ("f://{+path}{?q}", "f://a/b", {"path": "a/b"}),
        ("f://{a}{#b}", "f://a#b/c", {"a": "a", "b": "b/c"}),
        ("f://{id}", "f://a/b", None),
        ("f://{id:2}", "f://abc", None),
        ("f://{id}", "f://%ff", None),
    ],
)
def test_templates_match_as_specified(text, uri, expected):
    assert UriTemplate(text).match(uri) == expected


def test_no_uri_makes_matching_explode():
    began = time.process_time()
    assert UriTemplate("x://{a}-{b}-{c}-{d}-{e}.txt").match("x://" + "-" * 8000) is None
    assert time.process_time() - began < 20  # backtracking over every variable would take years


@pytest.mark.parametrize(
    "item",
    [[], [[[]]], {}, {"a": 1.5}, 123456, 0.25, "word", "😀" * 50, {"id": 1000, "name": "Ann", "tags": ["a", "bc"]}],
)
def test_the_weight_of_a_message_is_near_what_it_takes_decoded(item):
    data = codec.encode([item] * 20_000)
    tracemalloc.start()
    try:
        value = codec.parse(data, Limits())
        taken = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert len(value) == 20_000 and 0.7 * taken < weigh(data)[0] < 4.5 * taken
