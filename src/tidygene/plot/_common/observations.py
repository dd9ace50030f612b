"""A row for each observation of a few genes, for the charts that have a panel for each gene."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from tidygene.data.roles import pick
from tidygene.errors import shortened
from tidygene.plot._common import canvas, crowding, selection
from tidygene.plot._common.variables import ChartVariable
from tidygene.results.fit import Fit
from tidygene.results.view import FitView, StratumView


class ObservationRows:
    """The values, fitted values and diagnostics of the genes that a user names."""

    def __init__(self, view: FitView, genes: selection.Genes) -> None:
        self._view, self._wanted = view, selection.wanted_genes(view, genes)
        masks = [(s, selection.gene_labels(s).is_in(self._wanted).to_numpy()) for s in view.strata]
        self._chosen = [(stratum, mask) for stratum, mask in masks if mask.any()]
        canvas.check_panels(sum(mask.sum() for _, mask in masks), "Choose fewer genes.")

    def __len__(self) -> int:
        return sum(stratum.samples.height * int(mask.sum()) for stratum, mask in self._chosen)

    def variable(self, name: str) -> ChartVariable:
        """Read a column of the data, with a value for each row that `rows` starts from."""
        return ChartVariable.of_column(*(s.variable(name, mask) for s, mask in self._chosen))

    def rows(self, *columns: pl.Series | pl.Expr) -> tuple[pl.DataFrame, list[str], str]:
        """Give the observed rows with further columns, their panels, and a note on other rows."""
        frames = []
        for stratum, mask in self._chosen:
            genes, samples = (
                selection.gene_labels(stratum).filter(mask),
                canvas.text(stratum.samples),
            )
            keys = genes.to_frame("gene").join(
                samples.to_frame("sample"), how="cross", maintain_order="left_right"
            )
            keys = keys.with_columns(panel=self._panel(stratum))
            frames.append(keys.hstack(stratum.observations(mask)))
        rows = pl.concat(frames).with_columns(columns).filter(~pl.col("padding")).drop("padding")
        rows = rows.sort(pl.col("gene").cast(pl.Enum(self._wanted)), maintain_order=True)
        if_none = "These genes were not observed in any sample, so there is nothing to plot."
        observed, note = crowding.drawable(rows, "value", if_none=if_none)
        return observed, canvas.panels_of(rows), note

    def predictions(self, fit: Fit[Any], points: pl.DataFrame) -> pl.DataFrame:
        """Give the mean and its interval for each panel and ``point``, on the values' scale."""
        asked = pl.concat([stratum.genes.filter(mask) for stratum, mask in self._chosen])
        table = fit.predict(points, genes=asked if self._view.by else None)
        frames = []
        for stratum, mask in self._chosen:
            found = table.filter(
                canvas.text(pick(table, stratum.key.columns)) == selection.stratum_label(stratum)
            )
            # The three estimates go through one pass, as (estimates × points) × genes.
            estimates = found.select("estimate", "conf_low", "conf_high").to_numpy()
            shown = stratum.as_values(mask, estimates.reshape(mask.sum(), -1).T).T.reshape(-1, 3)
            place = np.arange(found.height)
            frame = pl.DataFrame(shown, ["fitted", "low", "high"], orient="row").fill_nan(None)
            genes = selection.gene_labels(stratum).filter(mask)[place // points.height]
            frame = frame.with_columns(gene=genes, point=place % points.height)
            frames.append(frame.with_columns(panel=self._panel(stratum)).drop("gene"))
        return pl.concat(frames)

    def _panel(self, stratum: StratumView) -> pl.Expr:
        header = [pl.col("gene")] if self._view.by else []
        header += [pl.lit(selection.stratum_label(stratum))] if stratum.key.width else []
        return pl.concat_str(header or pl.lit(""), separator=" / ")

    def title(self, panels: Sequence[str]) -> str:
        """Give the formula, after the name of a lone panel, which has no header of its own."""
        formula = shortened(" ".join(self._view.formula.split()), 70)
        return (
            f"{shortened(panels[0], 40)}: {formula}" if len(panels) == 1 and panels[0] else formula
        )
