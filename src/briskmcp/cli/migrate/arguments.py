"""Editing a call's arguments so that its layout and comments stay."""

from collections.abc import Mapping, Sequence

import libcst as cst

_TIGHT = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))


class Arguments:
    """The arguments of one call, which several rewrites may change."""

    def __init__(self, call: cst.Call) -> None:
        self._call = call
        # An argument keeps its place when it is dropped, since comments may follow it.
        self._slots: list[cst.Arg | None] = list(call.args)
        self.changed = False

    def _present(self) -> list[tuple[int, cst.Arg]]:
        return [(index, arg) for index, arg in enumerate(self._slots) if arg is not None]

    def _index(self, key: str | int) -> int | None:
        if isinstance(key, str):
            return next((i for i, arg in self._present() if arg.keyword and arg.keyword.value == key), None)
        places = [(i, arg) for i, arg in self._present() if not arg.keyword and arg.star != "**"][: key + 1]
        return places[key][0] if len(places) > key and not any(arg.star for _, arg in places) else None

    @property
    def keywords(self) -> list[str]:
        return [arg.keyword.value for _, arg in self._present() if arg.keyword]

    def starred(self, star: str) -> list[cst.BaseExpression]:
        return [arg.value for _, arg in self._present() if arg.star == star]

    def get(self, *keys: str | int) -> cst.BaseExpression | None:
        """The value under the first of these keywords and positions that is there."""
        slots = (self._slots[index] for key in keys if (index := self._index(key)) is not None)
        return next((arg.value for arg in slots if arg is not None), None)

    def pop(self, *keys: str | int) -> cst.BaseExpression | None:
        for key in keys:
            if (index := self._index(key)) is not None:
                value = self.get(key)
                self._slots[index], self.changed = None, True
                return value
        return None

    def _update(self, key: str | int, **fields: object) -> bool:
        index = self._index(key)
        if index is None or (arg := self._slots[index]) is None:
            return False
        self._slots[index], self.changed = arg.with_changes(**fields), True
        return True

    def set(self, key: str | int, value: cst.BaseExpression) -> None:
        if not self._update(key, value=value):
            keyword = cst.Name(key) if isinstance(key, str) else None
            self._slots.append(cst.Arg(value, keyword, _TIGHT) if keyword else cst.Arg(value))
            self.changed = True

    def replace_value(self, old: cst.BaseExpression, new: cst.BaseExpression) -> None:
        self._slots = [arg.with_changes(value=new) if arg and arg.value is old else arg for arg in self._slots]
        self.changed = True

    def calling(self, function: cst.BaseExpression) -> "Arguments":
        """Give these arguments, as they are laid out, to another function."""
        self._call, self.changed = self._call.with_changes(func=function), True
        return self

    def unpack(self, value: cst.BaseExpression) -> None:
        self._slots.append(cst.Arg(value, star="**"))
        self.changed = True

    def rename(self, names: Mapping[str, str]) -> None:
        for old, new in names.items():
            self._update(old, keyword=cst.Name(new))

    def name_positions(self, names: Sequence[str], *, keep: int = 0) -> None:
        """Give the positional arguments after the first `keep` their keywords, which `names` has in order."""
        for name in names[keep:]:
            self._update(keep, keyword=cst.Name(name), equal=_TIGHT)

    def unname(self, keyword: str) -> None:
        """Make the first positional argument of a keyword."""
        self._update(keyword, keyword=None, equal=cst.MaybeSentinel.DEFAULT)

    def build(self) -> cst.Call:
        call, present = self._call, self._present()
        present.sort(key=lambda slot: bool(slot[1].keyword or slot[1].star == "**"))
        gaps = [_gap(arg) for arg in call.args]
        opening = self._with_those_of_the_dropped(call.whitespace_before_args, gaps, 0)
        if not present:
            return call.with_changes(args=[], whitespace_before_args=_with_comments(_NOTHING, opening))
        closing = gaps[-1] if gaps else cst.SimpleWhitespace("")
        between = _bare(gaps[-2] if len(gaps) > 1 else call.whitespace_before_args, " ")
        ends_in_comma = bool(call.args) and isinstance(call.args[-1].comma, cst.Comma)
        args = []
        for index, arg in present:
            is_last = index == present[-1][0]
            gap = _bare(closing, "") if is_last else between
            if index < len(gaps):
                gap = gaps[index] if not is_last and index < len(gaps) - 1 else _with_comments(gap, gaps[index])
                gap = self._with_those_of_the_dropped(gap, gaps, index + 1)
            if is_last and not ends_in_comma:
                arg = arg.with_changes(comma=cst.MaybeSentinel.DEFAULT, whitespace_after_arg=gap)
            else:
                arg = arg.with_changes(comma=cst.Comma(whitespace_after=gap), whitespace_after_arg=_NOTHING)
            if isinstance(arg.value, cst.GeneratorExp) and not arg.value.lpar:
                arg = arg.with_changes(value=arg.value.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()]))
            args.append(arg)
        return call.with_changes(args=args, whitespace_before_args=opening)

    def _with_those_of_the_dropped(self, gap: "Gap", gaps: list["Gap"], start: int) -> "Gap":
        """`gap`, with the comments after the dropped arguments that follow it, each on a line of its own."""
        for slot, lost in zip(self._slots[start:], gaps[start:], strict=False):
            if slot is not None:
                break
            if isinstance(lost, cst.ParenthesizedWhitespace):
                model = next(g for g in (self._call.whitespace_before_args, *gaps) if isinstance(g, type(lost)))
                comments = _comments(lost)
                lines = [cst.EmptyLine(model.indent, model.last_line, comment) for comment in comments]
                if lines:
                    broken = gap if isinstance(gap, cst.ParenthesizedWhitespace) else _bare(model, "")
                    gap = broken.with_changes(empty_lines=[*getattr(broken, "empty_lines", ()), *lines])
        return gap


Gap = cst.BaseParenthesizableWhitespace
_NOTHING = cst.SimpleWhitespace("")


def _gap(arg: cst.Arg) -> Gap:
    """What follows it. Comments before its comma move behind that."""
    if not isinstance(arg.comma, cst.Comma):
        return arg.whitespace_after_arg
    before, after = arg.comma.whitespace_before, arg.comma.whitespace_after
    if not isinstance(before, cst.ParenthesizedWhitespace) or not _comments(before):
        return after
    more = _comments(after) if isinstance(after, cst.ParenthesizedWhitespace) else []
    return before.with_changes(empty_lines=[*before.empty_lines, *(cst.EmptyLine(comment=each) for each in more)])


def _comments(gap: cst.ParenthesizedWhitespace) -> list[cst.Comment]:
    return [comment for comment in (gap.first_line.comment, *(line.comment for line in gap.empty_lines)) if comment]


def _bare(gap: Gap, on_one_line: str) -> Gap:
    if isinstance(gap, cst.ParenthesizedWhitespace):
        return cst.ParenthesizedWhitespace(indent=gap.indent, last_line=gap.last_line)
    return cst.SimpleWhitespace(on_one_line)


def _with_comments(gap: Gap, own: Gap) -> Gap:
    if not isinstance(own, cst.ParenthesizedWhitespace):
        return gap
    if isinstance(gap, cst.ParenthesizedWhitespace):
        return gap.with_changes(first_line=own.first_line, empty_lines=own.empty_lines)
    return own if _comments(own) else gap
