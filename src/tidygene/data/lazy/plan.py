"""What a lazy query's plan says of where its rows come from.

polars has no public way to ask, so this walks the plan as its GPU engine does. A step that is not
recognised costs only speed: the query is then read in parts, and its rows are placed by their keys.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

# These steps work on columns, and leave each row where it is.
_COLUMN_STEPS = ("Select", "HStack", "SimpleProjection")
_UNDESCRIBED = "undescribed"


class _Step(NamedTuple):
    kind: str
    is_source: bool
    paths: list[str]


def is_sliceable(query: pl.LazyFrame) -> bool:
    """Whether a slice of the query reads only those rows, and the same ones every time.

    That is so when it has one scan, to which polars hands the slice down, and nothing else but
    steps on columns.
    """
    return all(
        step.kind in (("Scan", _UNDESCRIBED) if step.is_source else _COLUMN_STEPS)
        for step in _steps(query.slice(1, 1))
    )


def is_in_memory(query: pl.LazyFrame) -> bool:
    """Whether the query starts from frames alone, so that there is nothing to read in parts."""
    return all(step.kind == "DataFrameScan" for step in _steps(query) if step.is_source)


def scanned_paths(query: pl.LazyFrame) -> list[str]:
    """The Parquet, CSV and JSON files that the query reads."""
    return [path for step in _steps(query) for path in step.paths]


def _steps(query: pl.LazyFrame) -> Iterator[_Step]:
    plan: Any = query._ldf.visit()
    waiting = [plan.get_node()]
    while waiting:
        plan.set_node(waiting.pop())
        inputs = plan.get_inputs()
        waiting += inputs
        try:
            node = plan.view_current_node()
        except NotImplementedError:  # as for an IPC scan, or a Python function
            yield _Step(_UNDESCRIBED, not inputs, [])
        else:
            yield _Step(type(node).__name__, not inputs, getattr(node, "paths", []))
