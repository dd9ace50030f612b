"""Show a covariate in its own terms: a model counts dates in days, and times in seconds."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from tidygene.plot import canvas

_SECONDS = {"days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}
_CLOCK = {"hours": "%H:%M", "minutes": "%H:%M", "seconds": "%H:%M:%S", "milliseconds": "%M:%S.%L"}
_CALENDAR = {"year": "%Y", "quarter": "%b %Y", "month": "%b %Y", "week": "%d %b", "date": "%d %b"}
# On a time scale, Vega uses only the middle of a named scheme.
_VIRIDIS = {"range": ["#440154", "#FDE725"], "interpolate": "hcl-long"}
_TICKS = {
    pl.Date: _CALENDAR | dict.fromkeys(_CLOCK, " "),
    pl.Datetime: _CALENDAR | _CLOCK | {"hours": "%d %b %H:%M"},
    pl.Time: _CLOCK | dict.fromkeys(_CALENDAR, "%H:%M"),
}


@dataclass(frozen=True)
class Units:
    """How the numbers that a model has for a column appear on an axis, legend or tooltip."""

    dtype: pl.DataType
    factor: float = 1
    """What they are multiplied by. Vega counts dates and times in milliseconds."""
    suffix: str = ""
    """For the title."""

    @classmethod
    def of(cls, dtype: pl.DataType, largest: float) -> "Units":
        """The units for a column. A duration takes the longest of which it holds more than two."""
        if dtype == pl.Duration:
            unit = next((u for u, seconds in _SECONDS.items() if largest > 2 * seconds), "seconds")
            return cls(dtype, 1 / _SECONDS[unit], f" ({unit})")
        if not dtype.is_temporal():
            return cls(dtype)
        suffix = " (UTC)" if isinstance(dtype, pl.Datetime) and dtype.time_zone else ""
        return cls(dtype, 86_400_000 if dtype == pl.Date else 1_000, suffix)

    def labels(self, positions: pl.Series) -> pl.Series:
        """Numbers that are in these units as exact text, for tooltips."""
        if self.dtype.base_type() not in _TICKS:
            return pl.Series(
                [None if x is None else f"{x:.15g}" for x in positions], dtype=pl.String
            )
        times = (positions * 1_000).round().cast(pl.Int64).cast(pl.Datetime("us"))
        if isinstance(self.dtype, pl.Datetime):
            return canvas.text(
                times.dt.replace_time_zone(self.dtype.time_zone and "UTC").to_frame()
            )
        return canvas.text(times.cast(self.dtype).to_frame())

    def applied_to(self, encoding: dict[str, Any], guide: str) -> dict[str, Any]:
        """A quantitative encoding whose ``guide``, its axis or legend, shows any times as times."""
        ticks = _TICKS.get(self.dtype.base_type())
        if ticks is None:
            return encoding
        # A UTC scale, because any other would shift the times into the reader's own zone.
        scale = (_VIRIDIS if guide == "legend" else encoding["scale"]) | {"type": "utc"}
        labels = encoding.get(guide, {}) | {"format": ticks}
        return encoding | {"type": "temporal", "scale": scale, guide: labels}
