"""Arrays and tables, with their labels. They are known by their methods, so none is imported."""

from typing import Any

Columns = list[tuple[Any, Any]]

_UNPACKERS = ("tolist", "to_list", "to_pylist", "as_py")


def is_table(value: Any) -> bool:
    return any(
        hasattr(type(value), name) for name in ("iloc", "column_names", "get_columns", "dtype")
    )


def columns_of(value: Any) -> Columns | None:
    """The label and the values of each column, or None for what is not a table."""
    if hasattr(type(value), "iloc"):  # pandas
        labels = _row_labels(value.index)
        if value.ndim == 2:
            return labels + [(name, _cells(column)) for name, column in value.items()]
        name = "value" if value.name is None else value.name
        return [*labels, (name, _cells(value))] if labels else None
    if hasattr(type(value), "column_names") and hasattr(type(value), "columns"):  # pyarrow
        return list(zip(value.column_names, value.columns, strict=True))
    if hasattr(type(value), "get_columns"):  # polars
        return [(column.name, column) for column in value.get_columns()]
    if names := getattr(getattr(value, "dtype", None), "names", None):  # NumPy's structured arrays
        return [(name, value[name]) for name in names]
    return None


def is_array(value: Any) -> bool:
    """Scalars of these libraries count too."""
    library = type(value).__module__.partition(".")[0]
    return library == "pandas" or any(hasattr(type(value), name) for name in _UNPACKERS)


def unpack(value: Any) -> Any:
    """An array as a list, or a scalar as Python's own."""
    if hasattr(type(value), "iloc"):
        return _cells(value)
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    # NumPy would give times in nanoseconds as bare integers, and a long double as itself.
    if getattr(getattr(value, "dtype", None), "char", None) in ("M", "m", "g"):
        return list(value) if value.ndim else str(value)
    for name in _UNPACKERS:
        if hasattr(type(value), name):
            return getattr(value, name)()
    # What is left are the timestamps, durations, periods and intervals of pandas.
    return value.isoformat() if hasattr(type(value), "isoformat") else str(value)


def _row_labels(index: Any) -> Columns:
    """A column for each level of the index, unless it only numbers the rows."""
    is_unnamed = list(index.names) == [None]
    if is_unnamed and _cells(index.get_level_values(0)) == list(range(len(index))):
        return []
    unnamed = "index" if index.nlevels == 1 else "level_{}"
    return [
        (unnamed.format(level) if name is None else name, _cells(index.get_level_values(level)))
        for level, name in enumerate(index.names)
    ]


def _cells(column: Any) -> list[Any]:
    """pandas marks a missing value in several ways, which all become None."""
    return [None if missing else cell for cell, missing in zip(column, column.isna(), strict=True)]
