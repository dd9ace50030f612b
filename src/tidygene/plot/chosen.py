"""Charts of a few genes, sample by sample."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from tidygene.errors import DataError
from tidygene.execution.batches import GeneBatch
from tidygene.parallel import working
from tidygene.plot import canvas, crowding, fit_data
from tidygene.plot.canvas import BLUE, INK, PALETTE, Chart, alt, axis, layer
from tidygene.plot.fit_data import AnyFit, ChartVariable, Genes
from tidygene.results.tables import Columns

_MOST_ON_AXIS = 12


@working("plot")
def genes(
    fit: AnyFit, genes: Genes = None, *, x: str | None = None, color: str | None = None
) -> Chart:
    """The data and fitted values of some genes, with a panel for each gene and stratum.

    Fitted values are joined into lines if ``x`` is the model's only number, and are dashes
    otherwise. Counts are normalised and logged.

    Args:
        fit: Any fit.
        genes: A gene, a list or Series of them, or a table with the ``by`` columns. With several
            keys, a gene is a tuple, or any one of its keys. Leave it out for a single model.
        x: A column of the data. By default the formula's first number, or else its last factor.
        color: A column of the data. By default another factor of the formula.
    """
    wanted = fit_data.wanted_genes(fit, genes)
    variables = fit_data.model_variables(fit)
    across = _default_x(variables) if x is None else ChartVariable.named(fit, x)
    others = [v for v in variables if across is None or v.name != across.name]
    hue = fit_data.main_factor(others, len(PALETTE))
    hue = hue if color is None else ChartVariable.named(fit, color)
    factors = {f"_{i}": variable for i, variable in enumerate(others) if variable.levels}
    shown = {name: v for name, v in {"x": across, "color": hue}.items() if v is not None}
    rows, panels, lost = _rows(fit, wanted, shown | factors)
    rows = rows.with_columns(line=pl.concat_str(pl.lit(""), *factors, separator="|"))

    y_title = fit_data.scale_title(fit._fitted[0])
    titles = {name: variable.title for name, variable in shown.items()}
    encoding: dict[str, Any] = {}
    symbols: dict[str, Any] = {}
    if hue is not None:
        symbols = hue.symbols(_levels(hue, rows["color"]))
        encoding["color"] = symbols["color"]
    numeric = across is not None and across.levels is None
    unplaced = ""
    if across is not None and numeric:
        encoding["x"] = across.units.applied_to(axis("x", across.title), "axis")
        rows, unplaced = crowding.drawable(rows, "x")
    else:
        rows = rows if across else rows.with_columns(x=pl.lit("all samples"))
        levels = _levels(across, rows["x"]) or ["all samples"]
        slanted = sum(map(len, levels)) * 8 > canvas.panel_size(len(panels))[0]
        encoding["x"] = alt.X(
            "x:N",
            title=titles.get("x"),
            scale={"domain": levels, "paddingInner": 0.2, "paddingOuter": 0.1},
            axis={"labelAngle": -40 if slanted else 0, "labelOverlap": len(levels) > 25},
        )
        rows = _side_by_side(rows, hue)
    kept = ["panel", "x", *(["color"] if hue else [])]
    points = rows.select(*kept, "gene", "sample", "value", "fitted", *["jitter"] * (not numeric))
    points = points.with_columns(v.labels(points[n]).alias(f"{n}_label") for n, v in shown.items())
    spread = pl.col("x" if numeric else "jitter")
    points, thinned = crowding.thin(points, spread, pl.col("value"))
    joined = numeric and all(variable.levels for variable in others)
    fitted = rows.join(points.select("panel", "sample"), on=["panel", "sample"], how="semi")
    grouping = ["line"] if joined else [] if numeric else ["offset"]
    fitted = fitted.select(*kept, "fitted", *grouping).drop_nulls("fitted")
    fitted = fitted.unique(maintain_order=True)

    tips = {"gene": fit_data.gene_title(fit), "sample": fit_data.sample_title(fit)}
    tips |= {f"{name}_label": title for name, title in titles.items()}
    dots = layer("points").mark_point(color=BLUE, size=36, opacity=0.65, **canvas.DOTS)
    dots = dots.encode(
        **encoding | symbols,
        y=axis("value", y_title),
        tooltip=canvas.tooltips(points, **tips, value=y_title, fitted="fitted"),
    )
    if hue is not None and hue.levels is None:
        del encoding["color"]  # a line has one colour
    model = layer("fitted").encode(**encoding, y=axis("fitted", y_title))
    if joined:
        model = model.mark_line(color=INK, aria=False).encode(detail="line:N")
    else:
        width = 8 if numeric else 18
        model = model.mark_tick(color=INK, orient="horizontal", size=width, opacity=1, aria=False)
    if not numeric:
        dots = dots.encode(xOffset=alt.XOffset("jitter:Q", scale={"domain": [0, 1]}))
        model = model.encode(xOffset=alt.XOffset("offset:Q", scale={"domain": [0, 1]}))
    notes = [f"{'Lines' if joined else 'Dashes'} are fitted values.", thinned, lost, unplaced]
    title = canvas.heading(_title(fit, panels), notes)
    data = canvas.inline({"points": points, "fitted": fitted}, exact=["x", "color"])
    return canvas.assemble([dots, model], data, panels, title, free="y")


@working("plot")
def diagnostics(fit: AnyFit, genes: Genes = None) -> Chart:
    """Standardised residuals against fitted values, normal quantiles and leverage.

    There is a row of three panels for each gene and stratum. The residuals are those of
    ``augment``, and the size of a point in the last panel is its Cook's distance.

    Args:
        fit: Any fit.
        genes: As in `genes`.
    """
    rows, panels, lost = _rows(fit, fit_data.wanted_genes(fit, genes), {})
    rows, undefined = crowding.drawable(rows, "std_resid")
    if rows.is_empty():
        raise DataError(
            "There are no residuals to plot, because the model fits exactly. See fit.problems()."
        )
    residual = pl.col("std_resid")
    # Blom's plotting positions, as in R's qqnorm for small samples.
    share = rows.select(((residual.rank("ordinal") - 0.375) / (pl.len() + 0.25)).over("panel"))
    rows = rows.drop("value").with_columns(quantile=special.ndtri(share.to_series().to_numpy()))
    rows, thinned = crowding.thin(rows, pl.col("fitted"), residual, residual.abs())
    panels = [panel for panel in panels if (rows["panel"] == panel).any()]
    y = axis("std_resid", "Standardised residual")
    tips = {"gene": fit_data.gene_title(fit), "sample": fit_data.sample_title(fit)}
    tips |= {name: name for name in ("fitted", "std_resid", "hat", "cooksd")}
    dots = alt.Chart().mark_circle(color=BLUE, size=36, opacity=0.65, aria=False)
    dots = dots.encode(y=y, tooltip=canvas.tooltips(rows, **tips))
    guide = {"color": INK, "strokeDash": [4, 3], "strokeWidth": 1, "aria": False}
    level = alt.Chart().transform_aggregate(n="count()").mark_rule(**guide).encode(y={"datum": 0})
    quantile = axis("quantile", "Normal quantile")
    diagonal = alt.Chart().mark_line(**guide).encode(x=quantile, y=y | {"field": "quantile"})
    size = alt.Size("cooksd:Q", title="Cook's distance", scale={"range": [15, 250]})
    fitted = axis("fitted", f"Fitted {fit_data.scale_title(fit._fitted[0])}")
    views = [
        [dots.encode(x=fitted), level],
        [dots.encode(x=quantile), diagonal],
        [dots.encode(x=axis("hat", "Leverage", zero=True), size=size), level],
    ]
    data = canvas.inline({"points": rows})
    columns = [
        canvas.assemble(marks, data, panels, None, free="xy", size=(240, 200), columns=1)
        for marks in views
    ]
    notes = [thinned, lost, undefined, fit_data.unfitted_note(fit)]
    chart: Chart = alt.hconcat(*columns, title=canvas.heading(_title(fit, panels), notes))
    return chart


def _title(fit: AnyFit, panels: Sequence[str]) -> str:
    formula = " ".join(fit._fitted[0].design.formula.text.split())
    formula = formula if len(formula) < 70 else f"{formula[:67]}..."
    return f"{panels[0]}: {formula}" if len(panels) == 1 and panels[0] else formula


def _default_x(variables: Sequence[ChartVariable]) -> ChartVariable | None:
    number = next((variable for variable in variables if variable.levels is None), None)
    return number or fit_data.main_factor(variables, _MOST_ON_AXIS) or next(iter(variables), None)


def _levels(variable: ChartVariable | None, values: pl.Series) -> list[str] | None:
    """A factor that differs between genes may have levels that the first few genes lack."""
    if variable is None or variable.levels is None:
        return None
    return list(dict.fromkeys([*variable.levels, *values.drop_nulls().unique().sort()]))


def _side_by_side(rows: pl.DataFrame, hue: ChartVariable | None) -> pl.DataFrame:
    """With places from 0 to 1 within a category: a slot for each colour, and jitter in that."""
    slot, slots = pl.lit(0.5), pl.lit(1)
    if levels := hue and _levels(hue, rows["color"]):
        order = pl.col("color").cast(pl.Enum(levels)).to_physical()
        slot, slots = order.rank("dense").over("x") - 0.5, order.n_unique().over("x")
    # Multiples of the golden ratio spread evenly, and are the same each time.
    turn = pl.int_range(pl.len()).over("panel", "x", "offset")
    shake = ((turn * 0.618 + 0.5) % 1 - 0.5) * 0.5
    rows = rows.with_columns(offset=slot / slots)
    return rows.with_columns(jitter=pl.col("offset") + shake / slots)


def _values(
    display: Callable[..., Any],
    diagnose: Callable[..., Columns],
    batch: GeneBatch,
    *arrays: Any,
) -> Columns:
    columns = diagnose(batch, *arrays)
    return {
        "value": display(batch),
        "fitted": display(batch, columns[".fitted"]),
        **{name: columns[f".{name}"] for name in ("std_resid", "hat", "cooksd")},
    }


def _rows(
    fit: AnyFit, wanted: Sequence[str], variables: Mapping[str, ChartVariable]
) -> tuple[pl.DataFrame, list[str], str]:
    """A row for each observed value of the genes, their panels, and a note on the other values."""
    found = [(stratum, *fit_data.chosen_in(stratum, wanted)) for stratum in fit._fitted]
    canvas.check_panels(sum(len(names) for *_, names in found), "Choose fewer genes.")
    frames = []
    for stratum, chosen, names in found:
        if names.is_empty():
            continue
        passes, samples = stratum.passes.only(chosen), stratum.design.samples
        _, diagnose, arrays = stratum.diagnostics()
        kernel = partial(_values, stratum.display().kernel, diagnose)
        matrices = passes.map(kernel, *(array[..., chosen] for array in arrays))
        own = next(passes.specific_variables())
        place = np.arange(len(names) * samples)
        columns = {
            "gene": names.gather(place // samples),
            "sample": fit_data.sample_names(fit, stratum).gather(place % samples),
            **{name: pl.Series(m.T.ravel(), nan_to_null=True) for name, m in matrices.items()},
        }
        for name, variable in variables.items():
            values = variable.values(fit, stratum, own)
            columns[name] = values.gather(place % len(values))
        parts = [pl.col("gene")] if fit._dataset.roles.by else []
        parts += [pl.lit(key)] if (key := fit_data.stratum_name(stratum)) else []
        panel = pl.concat_str(parts or [pl.lit("")], separator=" / ")
        frame = pl.DataFrame(columns).with_columns(panel=panel)
        if not fit._dataset.roles.sample:
            # A gene with fewer rows than the others is padded, and the padding is not missing data.
            frame = frame.filter(place % samples < stratum.data.rows[chosen].repeat(samples))
        frames.append(frame)
    rows = pl.concat(frames).sort(pl.col("gene").cast(pl.Enum(wanted)), maintain_order=True)
    panels = rows["panel"].unique(maintain_order=True).to_list()
    rows, lost = crowding.drawable(rows, "value")
    if rows.is_empty():
        raise DataError("These genes were not observed in any sample, so there is nothing to plot.")
    return rows, panels, lost
