"""A result that many requests share, such as a page of tools: encoded once, and yet each caller's own to change.

Each caller is lent a dict of its own. Its nested values are copied only when it first reaches for one, or changes
anything. A result that was only passed on is sent as the bytes that are already there. Compiled code can read a dict
past its methods, so what it finds there is read-only.
"""

from collections.abc import Callable, Hashable
from typing import Any, NoReturn

import msgspec

from briskmcp.protocol.codec import decode, encode
from briskmcp.protocol.handler import Result

_MAX_VARIANTS = 16


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    raise TypeError("This value is shared between requests. Take it from `result.copy()` to change it")


class _ReadOnlyDict(dict[str, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)


class _ReadOnlyList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = append = clear = extend = insert = _refuse
    pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.copy(),)


def read_only(value: Any) -> Any:
    """A copy of JSON data that refuses every change. Its own copies are plain again."""
    if isinstance(value, dict):
        return _ReadOnlyDict({key: read_only(member) for key, member in value.items()})
    return _ReadOnlyList(map(read_only, value)) if isinstance(value, list) else value


class SharedResult:
    __slots__ = ("_result", "json", "variants")

    def __init__(self, result: Result) -> None:
        self._result = read_only(result)
        self.json = msgspec.Raw(encode(result))
        self.variants: dict[Hashable, SharedResult] = {}

    def lend(self) -> Result:
        """The result, for one caller."""
        lent = _Lent(self._result)
        lent.shared = self
        return lent


class _Lent(dict[str, Any]):
    shared: SharedResult | None = None  # None once it has its own copy

    def own(self) -> None:
        if self.shared is not None:
            dict.update(self, decode(self.shared.json))
            self.shared = None

    def __getitem__(self, key: str) -> Any:
        if isinstance(dict.get(self, key), dict | list):
            self.own()
        return dict.__getitem__(self, key)

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __iter__(self) -> Any:
        # With an `__iter__` of its own, `{**result}` and `dict(result)` go through `__getitem__`.
        return dict.__iter__(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)


def _owning_first(name: str) -> Callable[..., Any]:
    def method(lent: _Lent, *args: Any, **kwargs: Any) -> Any:
        lent.own()
        return vars(dict)[name](lent, *args, **kwargs)

    return method


for (
    _name
) in "__setitem__ __delitem__ __or__ __ror__ __ior__ clear copy items pop popitem setdefault update values".split():
    setattr(_Lent, _name, _owning_first(_name))


def shared_behind(result: Result) -> SharedResult | None:
    """What `result` was lent from, while it is still the same."""
    return result.shared if type(result) is _Lent else None


def own(result: Any) -> Any:
    """Before compiled code reads what may be a lent result, and hands its parts on."""
    if type(result) is _Lent:
        result.own()
    return result


def derived(result: Result, key: Hashable, change: Callable[[Result], Result]) -> Result:
    """`change(result)`. Of a shared result it is made and encoded once for each `key`."""
    if (shared := shared_behind(result)) is None:
        return change(result)
    if key not in shared.variants:
        if len(shared.variants) >= _MAX_VARIANTS:
            del shared.variants[next(iter(shared.variants))]
        shared.variants[key] = SharedResult(change(decode(shared.json)))
    return shared.variants[key].lend()
