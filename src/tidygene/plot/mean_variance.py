"""Charts of how variable the genes of a fit are: mean and variance, shrinkage and dispersion."""

from typing import Any

import numpy as np
import polars as pl

from tidygene.arguments import check_flags
from tidygene.errors import ArgumentError, span
from tidygene.parallel import working
from tidygene.plot._common import canvas, crowding, selection
from tidygene.plot._common.canvas import BLUE, INK, RED, Chart, axis, layer
from tidygene.results.fit import Fit
from tidygene.results.scatter import Line, ScatterKind
from tidygene.results.view import FitView

_LINE_POINTS = 50
_LACKING = {
    "shrinkage": "This fit has no prior, so nothing was shrunk. Call moderate() on a linear fit, "
    'or use dispersion="shared" for a count fit.',
    "dispersion": "Only a fit from tg.glm_nb has dispersions. For this one, use "
    "tg.plot.mean_variance.",
}


@working("plot")
def mean_variance(fit: Fit[Any], *, weighted: bool = False, thin: bool = True) -> Chart:
    """Each gene's variability against its mean, with the trend that the fit assumes.

    For `lm`, the line is the prior, once moderated. For `voom`, it is the trend that gives the
    weights. For `glm_nb`, the lines are the Poisson variance and that of any shared dispersion.

    Args:
        fit: Any fit.
        weighted: For `voom`, show what is left after weighting, with the prior. It should be flat.
        thin: As in `volcano`.
    """
    check_flags(weighted=weighted)
    kind: ScatterKind = "weighted_mean_variance" if weighted else "mean_variance"
    return _draw(FitView.of(fit), kind, "Mean and variance", thin)


@working("plot")
def shrinkage(fit: Fit[Any], *, thin: bool = True) -> Chart:
    """Each gene's standard deviation after moderation, against its own.

    Args:
        fit: A moderated linear fit, or a count fit with a shared dispersion.
        thin: As in `volcano`.
    """
    return _draw(FitView.of(fit), "shrinkage", "Shrinkage", thin)


@working("plot")
def dispersion(fit: Fit[Any], *, thin: bool = True) -> Chart:
    """Each gene's dispersion against its abundance.

    With a shared dispersion, genes differ in their quasi-likelihood variance, so that is shown,
    with the prior. Otherwise it is the root of the dispersion, the biological variation.

    Args:
        fit: From `glm_nb`.
        thin: As in `volcano`.
    """
    view = FitView.of(fit)
    shared = fit.prior().get_column("dispersion", default=pl.Series()).drop_nulls()
    note = f"The shared dispersion is {span(shared)}." if len(shared) else ""
    return _draw(view, "dispersion", "Dispersion", thin, note)


def _draw(view: FitView, kind: ScatterKind, title: str, thin: bool, note: str = "") -> Chart:
    canvas.check_panels(len(view.strata), "Fit fewer strata.")
    scatters = [(stratum, found) for stratum in view.strata if (found := stratum.scatter(kind))]
    if not scatters:
        raise ArgumentError(_LACKING.get(kind, "This kind of fit has no variances to plot."))
    first, clouds, lines = scatters[0][1], [], []
    # With many strata, lines in full detail would outweigh the points.
    detail = _LINE_POINTS // (1 + len(scatters) // 13)
    for stratum, scatter in scatters:
        panel, genes = selection.stratum_label(stratum), selection.gene_labels(stratum)
        clouds.append(pl.DataFrame({"gene": genes, "panel": panel, "x": scatter.x, "y": scatter.y}))
        for name, line in {**scatter.fitted, **scatter.references}.items():
            curve = _resampled(line, detail, scatter.log_axes)
            lines.append(curve.with_columns(panel=pl.lit(panel), line=pl.lit(name)))
    points = pl.concat(clouds)
    panels = canvas.panels_of(points)
    x, y = (pl.col(name).log() if first.log_axes else pl.col(name) for name in "xy")
    if_none = "No gene has a variance to plot. See fit.problems()."
    points, lost = crowding.drawable(
        points.with_columns(_x=x, _y=y), "_x", "_y", noun="gene", if_none=if_none
    )
    points, thinned = crowding.thinned(points.drop("_x", "_y"), x, y, thin)

    position = {"x": axis("x", first.x_title), "y": axis("y", first.y_title)}
    if first.log_axes:
        for encoding in position.values():
            encoding["scale"]["type"], encoding["axis"]["format"] = "log", ".4~g"
    tips = canvas.tooltips(points, **selection.key_titles(view), x=first.x_title, y=first.y_title)
    size, opacity = (12, 0.3) if points.height > 1_000 * len(panels) else (30, 0.7)
    dots = layer("points").mark_circle(
        color=BLUE, size=size, opacity=crowding.opacity(opacity), aria=False
    )
    marks, layers = [dots.encode(**position, tooltip=tips)], {"points": points}
    if lines:
        layers["lines"] = pl.concat(lines)
        names = layers["lines"]["line"].unique(maintain_order=True).to_list()
        color = canvas.fixed_colors(
            "line", {n: INK if n in first.references else RED for n in names}
        )
        marks.append(layer("lines").mark_line(aria=False).encode(**position, color=color))
    skipped = len(view.strata) - len(scatters)
    no_prior = f"Not shown: {skipped:,} of the strata, which have no prior." if skipped else ""
    heading = canvas.heading(title, [note, thinned, lost, no_prior, selection.unfitted_note(view)])
    return canvas.assemble(marks, canvas.inline(layers), panels, heading)


def _resampled(line: Line, count: int, log_axes: bool) -> pl.DataFrame:
    """Keep a few points of a curve, about evenly spaced along the x axis."""
    curve = pl.DataFrame({"x": line[0], "y": line[1]})
    curve = crowding.drawable(curve, "x", "y")[0].sort("x")
    if curve.is_empty():
        return curve
    grid = (np.geomspace if log_axes else np.linspace)(curve["x"][0], curve["x"][-1], count)
    return curve[np.unique(np.searchsorted(curve["x"], grid).clip(max=curve.height - 1))]
