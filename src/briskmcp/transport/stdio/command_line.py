"""Commands as one line of text: as people write them, and as cmd.exe must get them for a batch file."""

import re
import shlex
import sys
from collections.abc import Collection, Sequence

_WINDOWS_WORD = re.compile(r"""'([^']*)'(?!\S)|((?:"[^"]*"|[^\s"])+)|(")""")
_NEEDS_NO_QUOTES = re.compile(r"[\w@+:./\\-]+", re.ASCII)
# What cmd.exe knows without its being in the environment.
_CMD_VARIABLES = (
    *("CD", "CMDCMDLINE", "CMDEXTVERSION", "COMSPEC", "DATE", "ERRORLEVEL", "FIRMWARE_TYPE", "HIGHESTNUMANODENUMBER"),
    *("PATHEXT", "PROMPT", "RANDOM", "TIME", "__APPDIR__", "__CD__"),
)
_CMD_LONGEST_LINE = 8191


def split_command(line: str) -> list[str]:
    """Its words. Raises ValueError for a quote that is not closed."""
    return split_for_windows(line) if sys.platform == "win32" else shlex.split(line)


def split_for_windows(line: str) -> list[str]:
    """A backslash is text, and so is an apostrophe, unless two enclose a whole word."""
    words = []
    for in_apostrophes, word, open_quote in _WINDOWS_WORD.findall(line):
        if open_quote:
            raise ValueError("No closing quotation")
        words.append(in_apostrophes or word.replace('"', ""))
    return words


def for_shell(words: Sequence[str]) -> str:
    """A command for the user to paste. On Windows it has the quotes that both cmd.exe and PowerShell know."""
    return " ".join(map(_quoted, words)) if sys.platform == "win32" else shlex.join(words)


def for_batch_file(shell: str, words: Sequence[str], variables: Collection[str]) -> str:
    """The line on which cmd.exe, at the path `shell`, hands the first of `words` the others as they are.

    Quotes keep it from reading `&`, `|`, `<`, `>` and `^`. Raises ValueError for what no quotes would protect.
    `variables` are the names in its environment.
    """
    command = " ".join(map(_quoted, words))
    # No AutoRun commands; no !NAME!; and the outer quotes are dropped, whatever is between them.
    line = f'"{shell}" /d /v:off /s /c "{command}"'
    if "\n" in command or "\r" in command:
        raise ValueError("cmd.exe would cut off an argument at its line break")
    if len(line) > _CMD_LONGEST_LINE:
        raise ValueError(f"cmd.exe takes at most {_CMD_LONGEST_LINE} characters")
    # On a command line, as opposed to in a batch file, percent signs around any other name stay as they are.
    known = {*_CMD_VARIABLES, *map(str.upper, variables)}
    for between in command.split("%")[1:-1]:
        if (name := between.partition(":")[0]).upper() in known or re.fullmatch(r"=\w+", name):
            raise ValueError(f"cmd.exe would replace %{name}% in an argument with that variable's value")
    return line


def _quoted(word: str) -> str:
    if _NEEDS_NO_QUOTES.fullmatch(word):
        return word
    # A quote is doubled, since to cmd.exe one after a backslash would end the quoting. The program halves the
    # backslashes before any quote.
    doubled = re.sub(r'(\\+)("|\Z)?', lambda run: run[0] if run[2] is None else run[1] + run[0], word)
    return '"' + doubled.replace('"', '""') + '"'
