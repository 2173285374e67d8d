"""What a message will take in memory, and how deeply it nests, found from its bytes before it is decoded.

Only bytes methods are used: walking a decoded value in Python would cost several times the decoding.
"""

from itertools import accumulate, filterfalse

# Bytes that CPython takes, besides the text itself.
_ARRAY, _OBJECT, _SLOT, _NUMBER, _STRING, _KEY = 80, 184, 8, 32, 56, 48
_KEYS_THAT_FIT = 5  # in the smallest object
# The most that a guess, which takes marks inside strings for structure, may add to a short message's weight.
_SMALL_GUESS = 8192
_SHORT = 1024
_FEW = 64
_SLICE = 2**20

_OPEN_ARRAY = ord("[")
_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'[]{},:"')
_NUMBER_SHAPES = bytes.maketrans(b"123456789.eE+]} \t\r\n", b"0000000000000,,,,,,")
# Opening brackets become +1 and closing ones -1, as signed bytes.
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def weigh(data: bytes, max_depth: int = 128) -> tuple[int, bytes]:
    """About how many bytes the JSON takes once decoded; and its structure, if it may nest beyond `max_depth`."""
    if len(data) < _SHORT:
        brackets = data.count(b"{") + (data.count(b"[") if _OPEN_ARRAY in data else 0)  # a search beats a count
        if brackets <= max_depth:
            return brackets * _OBJECT + 8 * len(data), b""  # too little to be worth a closer look
    escaped = b"\\" in data
    # One character beyond the Basic Multilingual Plane makes Python keep a whole string in four bytes a character.
    text = len(data) if data.isascii() and not (escaped and data.rfind(b"\\u") >= 0) else 4 * len(data)
    brackets = _count(data, b"{", max_depth) + _count(data, b"[", max_depth)
    if brackets <= max_depth:
        commas = _count(data, b",", _FEW)
        guess = brackets * _OBJECT + (commas if commas <= _FEW else data.count(b",")) * (_SLOT + _STRING)
        if guess <= max(_SMALL_GUESS, 4 * len(data)):
            return text + guess, b""
    unescaped = data.replace(b"\\\\", b"..").replace(b'\\"', b"..") if escaped else data
    if text > len(data) > 4 * _SLICE:
        text = len(data) + 3 * _in_wide_strings(unescaped)
    marks = unescaped.translate(None, _NOT_STRUCTURE)
    structure = _outside_strings(marks)
    arrays, objects, members, keys = (structure.count(mark) for mark in (b"[", b"{", b",", b":"))
    strings = max(0, marks.count(b'"') // 2 - keys)  # keys repeat, and the decoder shares them
    numbers = max(0, members - strings)
    if len(data) > 4 * _SLICE:  # Python shares small integers too
        shape = data.translate(_NUMBER_SHAPES)
        numbers = min(numbers, shape.count(b"000,") + shape.count(b"-"))
    containers = arrays * _ARRAY + objects * _OBJECT + max(0, keys - _KEYS_THAT_FIT * objects) * _KEY
    values = max(0, members - keys + objects) * _SLOT + numbers * _NUMBER + strings * _STRING
    return text + containers + values, structure


def depth_of(structure: bytes) -> int:
    return max(accumulate(memoryview(structure.translate(_STEPS, b",:")).cast("b")), default=0)


def _count(data: bytes, mark: bytes, limit: int) -> int:
    """Up to one more than `limit`. Through long text, `find` is ten times as quick as `count`."""
    if len(data) < 4096:
        return data.count(mark)
    count = at = 0
    while count <= limit and (at := data.find(mark, at) + 1):
        count += 1
    return count


def _in_wide_strings(unescaped: bytes) -> int:
    """The bytes of the strings that hold more than ASCII."""
    unescaped, total = unescaped.replace(b"\\u", b"\xff\xff"), 0
    open_length, open_is_wide = 0, False  # of the string that a slice ends in
    for start in range(0, len(unescaped), _SLICE):
        first, *rest = unescaped[start : start + _SLICE].split(b'"')
        open_length, open_is_wide = open_length + len(first), open_is_wide or not first.isascii()
        if rest:
            last = rest.pop()
            total += open_length * open_is_wide + sum(map(len, filterfalse(bytes.isascii, rest)))
            open_length, open_is_wide = len(last), not last.isascii()
    return total + open_length * open_is_wide


def _outside_strings(marks: bytes) -> bytes:
    # In slices, since splitting makes an object of every part.
    marks, found, inside = marks.replace(b'""', b""), [], 0
    for start in range(0, len(marks), _SLICE):
        parts = marks[start : start + _SLICE].split(b'"')
        found.append(b"".join(parts[inside::2]))
        inside = (inside + len(parts) - 1) % 2
    return b"".join(found)
