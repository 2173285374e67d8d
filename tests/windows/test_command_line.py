"""The text of command lines for Windows. wine's cmd.exe reads percent signs wrongly, so those are only checked here."""

import pytest
from hypothesis import given, strategies as st

from briskmcp.transport.stdio.command_line import for_batch_file, split_for_windows


def after_the_file(*arguments):
    line = for_batch_file("cmd.exe", ["npx.cmd", *arguments], ["Path", "TOKEN"])
    return line.removeprefix('"cmd.exe" /d /v:off /s /c "npx.cmd ').removesuffix('"')


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (r'"C:\Program Files\node.exe" C:\a\b.js', [r"C:\Program Files\node.exe", r"C:\a\b.js"]),
        (r"'C:\Program Files\node.exe' ''", [r"C:\Program Files\node.exe", ""]),
        (r"C:\Users\O'Brien\a.exe C:\Users\O'Brien", [r"C:\Users\O'Brien\a.exe", r"C:\Users\O'Brien"]),
        (r'a --root="C:\My Files\" \\host\share', ["a", "--root=C:\\My Files\\", r"\\host\share"]),
        ("""a '{"b": 1}'""", ["a", '{"b": 1}']),
    ],
)
def test_a_command_is_split_with_its_backslashes_kept(line, words):
    assert split_for_windows(line) == words


def test_a_quote_that_is_not_closed_is_refused():
    with pytest.raises(ValueError, match="closing"):
        split_for_windows('"C:\\Program Files\\node.exe server.js')


@given(st.lists(st.text("a \\'\t&")))
def test_any_words_in_quotes_come_back(words):
    assert split_for_windows(" ".join(f'"{word}"' for word in words)) == words


@pytest.mark.parametrize("text", ["postgres://ann:p%40ss%2Fw@db/x", "100%", "%UNSET%", "%%"])
def test_percent_signs_that_name_no_variable_are_passed_on(text):
    assert after_the_file(text) == f'"{text}"'


@pytest.mark.parametrize("text", ["%PATH%", "%token%", "5%%TOKEN%", "%TOKEN:~0,9%", "%a%CD%", "%=C:%", "%RANDOM%"])
def test_percent_signs_around_a_variable_are_refused(text):
    with pytest.raises(ValueError, match="would replace"):
        after_the_file(text)


@given(st.lists(st.text('a \\"&|<>^()!,;=')))
def test_nothing_that_cmd_acts_on_is_ever_outside_quotes(arguments):
    assert not set("".join(after_the_file("first", *arguments).split('"')[::2])) & set("&|<>^()!,;=")
