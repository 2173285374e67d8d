"""numpy's, pandas' and polars' values as Python's own. They are known by their classes' names, and never imported.

A missing cell (NaN, NaT, NA, null, masked) becomes None. A time that is too fine for `datetime` becomes ISO text.
"""

import datetime as dt
from collections.abc import Callable, Iterable
from typing import Any

from briskmcp.server.signature.type_hints import class_names, per_class
from briskmcp.server.values.errors import UnwritableError
from briskmcp.server.values.keys import key_text

_PLAIN = frozenset([str, int, bool, type(None)])
_NANOSECONDS = {"ns": 1, "ps": 10**3, "fs": 10**6, "as": 10**9}


def native(value: Any) -> Any:
    """`value` itself, unless it is of one of those libraries. Raises UnwritableError."""
    convert = converter_for(type(value))
    return value if convert is None else convert(value)


@per_class
def converter_for(kind: type) -> Callable[[Any], Any] | None:
    names = class_names(kind)
    return next((convert for name, convert in _CONVERTERS.items() if name in names), None)


def is_frame(kind: type) -> bool:
    return converter_for(kind) in (_pandas_frame, _polars_frame)


def native_list(value: Any) -> Any:
    """As `native`, where a list is declared: of a series, that asks for the values alone."""
    return _pandas_cells(value) if converter_for(type(value)) is _pandas_series else native(value)


def native_dict(value: Any) -> Any:
    """As `native`, where a dict is declared: a series then keeps any index."""
    return _labelled_cells(value) if converter_for(type(value)) is _pandas_series else native(value)


def without_arrays(value: Any, convert: Callable[[Any], Any] = native) -> Any:
    """A copy with their data in the place of arrays and frames. Lax mode takes a frame for its columns' names."""
    if type(value) is dict:
        return {key: without_arrays(item, convert) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(without_arrays(item, convert) for item in value)
    return convert(value)


def _cell(value: Any) -> Any:
    if type(value) in _PLAIN:
        return value
    value = native(value)
    if type(value) in (list, tuple):
        return [_cell(item) for item in value]
    if type(value) is dict:
        return {key: _cell(item) for key, item in value.items()}
    return None if isinstance(value, float) and value != value else value


def _records(names: Iterable[Any], columns: list[list[Any]], length: int) -> list[dict[str, Any]]:
    keys = [key_text(_cell(name)) for name in names]
    if len(set(keys)) < len(keys):
        twice = next(key for key in keys if keys.count(key) > 1)
        raise UnwritableError(f"has two columns or index levels named {twice[:80]!r}: rename or drop one")
    if not columns:
        return [{} for _ in range(length)]
    return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]


def _moment(value: dt.datetime | dt.time, nanoseconds: int) -> Any:
    if not nanoseconds:
        return value
    whole, _, rest = value.isoformat(timespec="microseconds").partition(".")
    return f"{whole}.{rest[:6]}{nanoseconds:03}{rest[6:].replace('+00:00', 'Z')}"


def _duration(ticks: int, per_nanosecond: int = 1) -> Any:
    microseconds, rest = divmod(ticks, 1000 * per_nanosecond)
    if not rest:
        return dt.timedelta(microseconds=microseconds)
    per_second = 10**9 * per_nanosecond
    seconds, fraction = divmod(abs(ticks), per_second)
    return f"{'-' if ticks < 0 else ''}PT{seconds}.{str(per_second + fraction)[1:]}S"


# numpy


def _array(array: Any) -> Any:
    dtype = array.dtype
    if dtype.names is None and dtype.kind not in "mM":
        is_ready = dtype.kind in "biuSU" or (dtype.char in "efd" and not (array != array).any())
        return array.tolist() if is_ready else _cell(array.tolist())
    # tolist() would give bare tuples for records, and bare counts for fine times.
    if array.ndim == 0:
        return _array(array.reshape(1))[0]
    if dtype.names is None:
        return [native(item) for item in array] if array.ndim == 1 else _array_rows(array)
    if array.ndim > 1:
        return _array_rows(array)
    return _records(dtype.names, [_array(array[name]) for name in dtype.names], len(array))


def _array_rows(array: Any) -> list[Any]:
    return [_array(row) for row in array]


def _scalar(value: Any) -> Any:
    dtype = value.dtype
    if dtype.names is not None:
        return {name: _cell(value[name]) for name in dtype.names}
    if dtype.kind in "fc":  # item() leaves a long double as it is
        return float(value) if dtype.kind == "f" else complex(value)
    item = value.item()
    if dtype.kind not in "mM" or type(item) is not int:
        return item
    return _fine_datetime(value) if dtype.kind == "M" else _fine_timedelta(value)


def _fine_datetime(value: Any) -> Any:
    coarse = value.astype("datetime64[us]")
    return coarse.item() if coarse == value and type(coarse.item()) is not int else str(value)


def _fine_timedelta(value: Any) -> Any:
    step = value.dtype.str.partition("[")[2].rstrip("]")  # the array protocol's type string, such as <m8[10ns]
    unit = step.lstrip("0123456789")
    count = value.item() * int(step.removesuffix(unit) or 1)
    if unit in _NANOSECONDS:
        return _duration(count, _NANOSECONDS[unit])
    if unit in ("Y", "M"):
        return f"{'-' if count < 0 else ''}P{abs(count)}{unit}"
    raise UnwritableError("is a timedelta64 with no unit, or too long for a timedelta: return a number")


# pandas


def _pandas_cells(column: Any) -> list[Any]:
    cells = column.tolist()
    if getattr(column, "nlevels", 1) > 1:
        return [_cell(cell) for cell in cells]
    missing = column.isna().tolist()
    if set(map(type, cells)) <= {*_PLAIN, float} and True not in missing:
        return list(cells)
    return [None if gone else _cell(cell) for cell, gone in zip(cells, missing, strict=True)]


def _only_counts_rows(index: Any) -> bool:
    """Whether it is the default index. Labels that happen to be 0, 1, 2 are still labels."""
    return "pandas.RangeIndex" in class_names(type(index)) and (index.name, index.start, index.step) == (None, 0, 1)


def _pandas_frame(frame: Any) -> list[dict[str, Any]]:
    names = [_column_name(name) for name in frame.columns]
    columns = [_pandas_cells(column) for _, column in frame.items()]
    index = frame.index
    for level in () if _only_counts_rows(index) else reversed(range(index.nlevels)):
        name, labels = index.names[level], _pandas_cells(index.get_level_values(level))
        if name is None:  # the names that reset_index() gives
            name = "index" if index.nlevels == 1 and "index" not in names else f"level_{level}"
        if name not in names or columns[names.index(name)] != labels:  # set_index(drop=False) leaves a twin
            names.insert(0, name)
            columns.insert(0, labels)
    return _records(names, columns, len(frame))


def _column_name(name: Any) -> Any:
    """pandas pads the name of a column that has fewer levels than the others."""
    while type(name) is tuple and len(name) > 1 and name[-1] == "":
        name = name[:-1]
    return name


def _pandas_series(series: Any) -> Any:
    return _pandas_cells(series) if _only_counts_rows(series.index) else _labelled_cells(series)


def _labelled_cells(series: Any) -> Any:
    index = series.index
    if index.nlevels == 1 and index.is_unique and not index.hasnans:
        return dict(zip(_pandas_cells(index), _pandas_cells(series), strict=True))
    return _pandas_frame(series.to_frame("value" if series.name in (None, *index.names) else series.name))


def _timestamp(value: Any) -> Any:
    return _moment(value.to_pydatetime(warn=False), value.nanosecond)


def _timedelta(value: Any) -> Any:
    return native(value.to_timedelta64())


# polars


def _polars_cells(series: Any) -> list[Any]:
    """Its `to_list()` cuts times to microseconds, so those are read as counts too."""
    kind, cells = series.dtype.base_type().__name__, series.to_list()
    if kind == "Struct":
        rows = _polars_frame(series.struct.unnest())
        return [None if cell is None else row for cell, row in zip(cells, rows, strict=True)]
    if kind in ("List", "Array") and (series.dtype.inner.is_temporal() or series.dtype.inner.is_nested()):
        return [None if cell is None else _polars_cells(series[row]) for row, cell in enumerate(cells)]
    if kind == "Time" or (kind in ("Datetime", "Duration") and series.dtype.time_unit == "ns"):
        pairs = zip(cells, series.to_physical().to_list(), strict=True)
        if kind == "Duration":
            return [None if cell is None else _duration(count) for cell, count in pairs]
        return [None if cell is None else _moment(cell, count % 1000) for cell, count in pairs]
    return [_cell(cell) for cell in cells]


def _polars_frame(frame: Any) -> list[dict[str, Any]]:
    return _records(frame.columns, [_polars_cells(column) for column in frame.get_columns()], len(frame))


def _lazy_frame(frame: Any) -> Any:
    raise UnwritableError("is a LazyFrame: call its collect()")


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "numpy.ndarray": _array,
    "numpy.generic": _scalar,
    "pandas.DataFrame": _pandas_frame,
    "pandas.Series": _pandas_series,
    "pandas.Index": _pandas_cells,
    "pandas.ExtensionArray": _pandas_cells,
    "pandas.Timestamp": _timestamp,
    "pandas.Timedelta": _timedelta,
    "pandas.NaTType": lambda _: None,
    "pandas.NAType": lambda _: None,
    "polars.DataFrame": _polars_frame,
    "polars.Series": _polars_cells,
    "polars.LazyFrame": _lazy_frame,
    # A notation that holds the whole value: `2027Q1`, `(0, 10]`, `float32`.
    "pandas.Period": str,
    "pandas.Interval": str,
    "pandas.ExtensionDtype": str,
    "numpy.dtype": str,
    "polars.DataType": str,
    "polars.DataTypeClass": str,
}
