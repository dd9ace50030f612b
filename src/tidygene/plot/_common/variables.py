"""Place or colour samples by a column of the data, whatever its dtype."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from tidygene.plot._common import canvas
from tidygene.preprocess.scores import is_continuous

_SECONDS = {"days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}
_CLOCK = {"hours": "%H:%M", "minutes": "%H:%M", "seconds": "%H:%M:%S", "milliseconds": "%M:%S.%L"}
_CALENDAR = {"year": "%Y", "quarter": "%b %Y", "month": "%b %Y", "week": "%d %b", "date": "%d %b"}
_TICKS = {
    pl.Date: _CALENDAR | dict.fromkeys(_CLOCK, " "),
    pl.Datetime: _CALENDAR | _CLOCK | {"hours": "%d %b %H:%M"},
    pl.Time: _CLOCK | dict.fromkeys(_CALENDAR, "%H:%M"),
}
# A UTC scale, because any other would shift the times into the reader's own zone.
_UTC = {"type": "utc"}
# On a time scale, Vega uses only the middle of a named scheme.
_VIRIDIS = {"range": ["#440154", "#FDE725"], "interpolate": "hcl-long"}


@dataclass(frozen=True)
class ChartVariable:
    """A column as a chart needs it. Give its field to `canvas.inline` as ``exact``."""

    name: str
    title: str
    """Its name and any unit."""
    values: pl.Series
    """Text for a factor, and otherwise numbers. Vega counts dates and times in milliseconds."""
    labels: pl.Series
    """The values as exact text, for tooltips."""
    column: pl.Series
    """The values as ``predict`` takes them: a factor as text, and otherwise in their own dtype."""
    levels: list[str] | None = None
    """In order; None for numbers and times."""
    ticks: dict[str, str] | None = None
    """How to write dates and times."""

    @classmethod
    def of_column(cls, *pieces: pl.Series) -> "ChartVariable":
        """Read a column, which may come as a piece for each stratum."""
        name, dtype = pieces[0].name, pieces[0].dtype
        labels = pl.concat([canvas.text(piece.to_frame()) for piece in pieces])
        if not (dtype.is_numeric() or dtype.is_temporal()):
            ordered = (piece.unique().sort(nulls_last=True).to_frame() for piece in pieces)
            levels = pl.concat(map(canvas.text, ordered)).unique(maintain_order=True)
            raw = pl.concat(
                [piece.cast(pl.String) if piece.dtype == pl.Enum else piece for piece in pieces]
            )
            return cls(name, canvas.title_of(name), labels, labels, raw, levels.to_list())
        values, unit = _as_numbers(pl.concat(pieces))
        title = canvas.title_of(f"{name} ({unit})" if unit else name)
        return cls(
            name, title, values, labels, pl.concat(pieces), ticks=_TICKS.get(dtype.base_type())
        )

    def with_numbered_levels(self) -> "ChartVariable":
        """Take a few whole numbers, such as batches, as a factor, as `explain_components` does."""
        if not self.column.dtype.is_numeric() or is_continuous(self.values.drop_nulls()):
            return self
        return replace(self, values=self.labels, levels=self.ordered_labels())

    def ordered_labels(self) -> list[str]:
        """List the distinct labels, in the order of their levels or numbers."""
        order = self.sort_key().arg_sort(nulls_last=True)
        return self.labels[order].unique(maintain_order=True).to_list()

    def axis(self, field: str) -> dict[str, Any]:
        """Encode a number or time as a position."""
        position = canvas.axis(field, self.title)
        if self.ticks:
            position["scale"] |= _UTC
            position["axis"]["format"] = self.ticks
            position["type"] = "temporal"
        return position

    def symbols(self, field: str = "color") -> dict[str, Any]:
        """Encode the variable as the colour, and perhaps the shape, of points."""
        encodings = canvas.symbols(field, self.title, self.levels)
        if self.ticks:
            legend = {"format": self.ticks}
            encodings["color"] |= {"type": "temporal", "scale": _VIRIDIS | _UTC, "legend": legend}
        return encodings

    def sort_key(self) -> pl.Series:
        """Give values that sort in the order of the levels."""
        return self.values if self.levels is None else self.values.cast(pl.Enum(self.levels))


def main_factor(variables: Sequence[ChartVariable], most_levels: int) -> ChartVariable | None:
    """Find the last factor with few levels. By custom, what is adjusted for comes first."""
    return next((v for v in reversed(variables) if v.levels and len(v.levels) <= most_levels), None)


def _as_numbers(column: pl.Series) -> tuple[pl.Series, str]:
    """Give a column as floats, with any unit that its title should state."""
    dtype = column.dtype
    if dtype == pl.Duration:
        seconds = column.dt.total_microseconds() / 1e6
        unit = next(
            (u for u, size in _SECONDS.items() if (abs(seconds) > 2 * size).any()), "seconds"
        )
        return seconds / _SECONDS[unit], unit
    if dtype == pl.Time:
        return column.to_physical() / 1e6, ""
    if dtype.is_temporal():
        zoned = isinstance(dtype, pl.Datetime) and dtype.time_zone
        return column.dt.epoch("us") / 1e3, "UTC" if zoned else ""
    return column.cast(pl.Float64), ""
