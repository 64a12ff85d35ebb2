"""pandas's frames, series, indexes and scalars as plain data, which comes down to NumPy's arrays.

pandas is imported only when there is such a value. Its constructors take a lot, such as a file's
name for a time zone, or one number to repeat a billion times, so they get only parts of known types.
"""

import datetime
import importlib
import re
import sys
from typing import Any

_NULLABLE_TYPE = re.compile(r"U?Int(8|16|32|64)|Float(32|64)|boolean|string|str")
_PERIOD_TYPE = re.compile(r"period\[[0-9]{0,6}[A-Za-z-]{1,8}\]")


def is_pandas(value: object) -> bool:
    return type(value).__module__.partition(".")[0] == "pandas"


def take_apart(value: Any) -> list[Any]:
    """Returns a kind, and then parts that may be pandas's values themselves."""
    pd = sys.modules["pandas"]
    if value is pd.NA:
        return ["missing"]
    if value is pd.NaT or isinstance(value, pd.Timestamp | pd.Timedelta | pd.Period | pd.Interval):
        return ["scalar", pd.array([value])]
    if isinstance(value, pd.DataFrame):
        return ["frame", value.columns, value.index, *(it.array for _, it in value.items())]
    if isinstance(value, pd.Series):
        return ["series", value.name, value.index, value.array]
    if isinstance(value, pd.RangeIndex):
        return ["range", value.name, range(value.start, value.stop, value.step)]
    if isinstance(value, pd.MultiIndex):
        levels = (value.get_level_values(it).array for it in range(value.nlevels))
        return ["levels", list(value.names), *levels]
    if isinstance(value, pd.Index):
        return ["index", value.name, value.array]
    return _take_column_apart(pd, value)


def _take_column_apart(pd: Any, column: Any) -> list[Any]:
    dtype = column.dtype if isinstance(column, pd.api.extensions.ExtensionArray) else None
    if isinstance(dtype, pd.CategoricalDtype):
        return ["categories", column.codes, column.categories.array, column.ordered]
    if isinstance(dtype, pd.IntervalDtype):
        return ["intervals", column.left.array, column.right.array, column.closed]
    if isinstance(dtype, pd.PeriodDtype):
        return ["periods", column.asi8, dtype.name]
    if isinstance(dtype, pd.DatetimeTZDtype):
        return ["zoned", column.tz_convert(None).to_numpy(), column.tz]
    if _NULLABLE_TYPE.fullmatch(str(dtype)):
        return ["nullable", column.to_numpy(object, na_value=None).tolist(), str(dtype)]
    if str(dtype) == "object":
        return ["objects", list(column)]
    if isinstance(
        column, pd.arrays.NumpyExtensionArray | pd.arrays.DatetimeArray | pd.arrays.TimedeltaArray
    ):
        return ["plain", sys.modules["numpy"].asarray(column)]
    raise TypeError(
        f"pandas's `{type(column).__name__}` cannot be returned from a sandbox\n"
        f"help: return a frame, a series or plain data"
    )


def make(*parts: Any) -> Any:
    pd, np = importlib.import_module("pandas"), importlib.import_module("numpy")

    def series(column: Any) -> Any:
        if not isinstance(column, pd.api.extensions.ExtensionArray):
            raise TypeError("a pandas column is malformed")
        # Told nothing, pandas would turn objects that look like text or dates into those.
        return pd.Series(column, dtype=object if str(column.dtype) == "object" else None)

    def index(column: Any, name: Any = None) -> Any:
        values = series(column)
        return pd.Index(values, dtype=values.dtype, name=name)

    match parts:
        case ["missing"]:
            return pd.NA
        case ["scalar", column]:
            return series(column).iloc[0]
        case ["frame", pd.Index() as names, pd.Index() as rows, *columns]:
            labelled = {at: series(it) for at, it in enumerate(columns)}
            frame = pd.DataFrame(labelled) if columns else pd.DataFrame(index=rows)
            return frame.set_axis(rows).set_axis(names, axis=1)
        case ["series", name, pd.Index() as rows, column]:
            made = series(column).set_axis(rows)
            made.name = name
            return made
        case ["range", name, range() as numbers]:
            return pd.RangeIndex(numbers, name=name)
        case ["levels", list(names), *levels]:
            return pd.MultiIndex.from_arrays(list(map(index, levels)), names=names)
        case ["index", name, column]:
            return index(column, name)
        case ["categories", np.ndarray(ndim=1) as codes, categories, bool(is_ordered)]:
            return pd.Categorical.from_codes(codes, index(categories), is_ordered)
        case ["intervals", left, right, str(closed)]:
            return pd.arrays.IntervalArray.from_arrays(index(left), index(right), closed)
        case ["periods", np.ndarray(ndim=1) as ordinals, str(it)] if _PERIOD_TYPE.fullmatch(it):
            return pd.arrays.PeriodArray(ordinals.astype("int64"), pd.PeriodDtype(it))
        case ["zoned", np.ndarray(ndim=1) as times, datetime.tzinfo() as zone]:
            return pd.array(times).tz_localize("UTC").tz_convert(zone)
        case ["nullable", list(values), str(it)] if _NULLABLE_TYPE.fullmatch(it):
            if not {type(value) for value in values} <= {type(None), bool, int, float, str}:
                raise TypeError("a pandas column is malformed")
            return pd.array(values, pd.StringDtype(na_value=np.nan) if it == "str" else it)
        case ["objects", list(values)]:
            return pd.arrays.NumpyExtensionArray(np.fromiter(values, object, len(values)))
        case ["plain", np.ndarray(ndim=1) as values]:
            return pd.Series(values).array
    raise TypeError("a pandas value is malformed")
