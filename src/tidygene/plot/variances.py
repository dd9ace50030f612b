"""Charts of how variable the genes of a fit are."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from tidygene.arguments import check_choice
from tidygene.engine.arrays import FloatArray
from tidygene.engine.prior import Prior
from tidygene.engine.status import Status
from tidygene.errors import ArgumentError, DataError
from tidygene.execution.batches import GeneBatch
from tidygene.models.counts.kernels import CountModel
from tidygene.models.counts.stratum import CountStratumFit
from tidygene.models.linear.response import LogCpm
from tidygene.parallel import working
from tidygene.plot import canvas, crowding, fit_data
from tidygene.plot.canvas import BLUE, INK, RED, Chart, axis, layer
from tidygene.plot.fit_data import AnyFit, AnyStratum

_LINE_POINTS = 50
_REFERENCES = ("Poisson", "no shrinkage")
Line = tuple[FloatArray, FloatArray]


@dataclass(frozen=True)
class _Cloud:
    """One stratum's panel: a point for each gene, and some named lines."""

    x_title: str
    y_title: str
    x: FloatArray
    y: FloatArray
    lines: Mapping[str, Line] = field(default_factory=dict)
    logged: str = ""
    """The axes that are on a log scale."""


@working("plot")
def mean_variance(fit: AnyFit, *, weighted: bool = False) -> Chart:
    """Each gene's variability against its mean, with the trend that the fit assumes.

    For `lm`, the line is the prior, once moderated. For `voom`, it is the trend that gives the
    weights. For `glm_nb`, the lines are the Poisson variance and that of any shared dispersion.

    Args:
        fit: Any fit.
        weighted: For `voom`, show what is left after weighting, with the prior. It should be flat.
    """
    check_choice("weighted", weighted, (False, True))

    def cloud(stratum: AnyStratum) -> _Cloud:
        if isinstance(stratum, CountStratumFit):
            return _count_variances(stratum)
        voom, root = stratum.model.response, "√(residual standard deviation)"
        if isinstance(voom, LogCpm) and voom.trend_points and voom.trend and not weighted:
            log_count, sigma = stratum.passes.map(voom.trend_points)
            trend = {"voom trend": _line(voom.trend.x, voom.trend.y)}
            return _Cloud("Mean log2 count", root, log_count, np.sqrt(sigma), trend)
        x, prior = stratum.summary.mean, _prior(stratum)
        title = "Mean log2 CPM" if voom.is_log_cpm else "Mean expression"
        covariate = None if prior is None else prior.covariate
        if covariate is not None and not np.array_equal(covariate, x, equal_nan=True):
            x, title = covariate, "The trend's covariate"
        lines = {} if prior is None else {"prior": _line(x, prior.variance**0.25)}
        return _Cloud(title, root, x, _own_variances(stratum) ** 0.25, lines)

    return _draw(fit, "Mean and variance", cloud)


@working("plot")
def shrinkage(fit: AnyFit) -> Chart:
    """Each gene's standard deviation after moderation, against its own.

    Args:
        fit: A moderated linear fit, or a count fit with a shared dispersion.
    """
    if all(_prior(stratum) is None for stratum in fit_data.strata_of(fit)):
        raise ArgumentError(
            "This fit has no prior, so nothing was shrunk. Call moderate() on a linear fit, or "
            'use dispersion="shared" for a count fit.'
        )

    def cloud(stratum: AnyStratum) -> _Cloud:
        own, prior = np.sqrt(_own_variances(stratum)), _prior(stratum)
        moderated, lines = np.sqrt(stratum.gene_variances().scale().variance), {}
        if prior is not None:
            typical = np.full(len(own), np.sqrt(np.nanmedian(prior.variance)))
            name = "prior" if prior.covariate is None else "median prior"
            shown = np.where((own > 0) & (moderated > 0), own, np.nan)
            ends = np.array([np.nanmin(moderated), np.nanmax(moderated)])
            lines = {name: _line(shown, typical), "no shrinkage": (ends, ends)}
        return _Cloud("The gene's own sigma", "Moderated sigma", own, moderated, lines, "xy")

    return _draw(fit, "Shrinkage", cloud)


@working("plot")
def dispersion(fit: AnyFit) -> Chart:
    """Each gene's dispersion against its abundance.

    With a shared dispersion, genes differ in their quasi-likelihood variance, so that is shown,
    with the prior. Otherwise it is the root of the dispersion, the biological variation.

    Args:
        fit: From `glm_nb`.
    """
    strata = fit_data.strata_of(fit)
    if not isinstance(strata[0], CountStratumFit):
        raise ArgumentError(
            "Only a fit from tg.glm_nb has dispersions. For this one, use tg.plot.mean_variance."
        )

    def cloud(stratum: AnyStratum) -> _Cloud:
        assert isinstance(stratum, CountStratumFit)
        x, prior = stratum.abundance, _prior(stratum)
        if prior is None:
            y = np.sqrt(stratum.summary.dispersion * stratum.scale().variance)
            return _Cloud("Mean log2 CPM", "√dispersion", x, y)
        y = _own_variances(stratum) ** 0.25
        lines = {"prior": _line(x, np.where(np.isnan(y), np.nan, prior.variance**0.25))}
        return _Cloud("Mean log2 CPM", "Fourth root of the quasi-likelihood variance", x, y, lines)

    shared = sorted(
        s.shared.dispersion for s in strata if isinstance(s, CountStratumFit) and s.shared
    )
    span = " to ".join(dict.fromkeys(f"{value:.3g}" for value in shared[:1] + shared[-1:]))
    return _draw(fit, "Dispersion", cloud, f"The shared dispersion is {span}." if shared else "")


def _prior(stratum: AnyStratum) -> Prior | None:
    return stratum.gene_variances().prior


def _own_variances(stratum: AnyStratum) -> FloatArray:
    variances = stratum.gene_variances().estimate
    return np.where(stratum.summary.status == Status.ALL_ZERO, np.nan, variances)


def _count_variances(stratum: CountStratumFit) -> _Cloud:
    summary = stratum.summary
    kernel = partial(_count_moments, stratum.model)
    mean, squares = stratum.passes.map(kernel, summary.dispersion, summary.parameters)
    variance = squares / (summary.nobs - summary.rank)
    # A perfect fit leaves rounding error, which would stretch a log scale by many decades.
    variance[variance < 1e-6 * mean] = np.nan
    lines = {}
    if len(seen := mean[np.isfinite(variance) & (mean > 0)]):
        grid = np.geomspace(seen.min(), seen.max(), _LINE_POINTS)
        if stratum.shared is not None:
            lines["shared dispersion"] = (grid, grid + stratum.shared.dispersion * grid**2)
        lines["Poisson"] = (grid, grid)
    return _Cloud("Mean count", "Variance about the fitted means", mean, variance, lines, "xy")


def _count_moments(
    model: CountModel, batch: GeneBatch, dispersion: FloatArray, start: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Each gene's mean count, and its sum of squared residuals."""
    fit = model.refit(batch, dispersion, start)
    mean = fit.likelihood.y.sum(axis=0) / (fit.likelihood.exposure > 0).sum(axis=0)
    return mean, ((fit.likelihood.y - fit.mean) ** 2).sum(axis=0)


def _line(x: FloatArray, y: FloatArray) -> Line:
    """A few evenly spaced points of the curve that these lie on."""
    known = np.flatnonzero(np.isfinite(x + y))
    known = known[np.argsort(x[known])]
    if not len(known):
        return x[known], y[known]
    grid = np.linspace(x[known[0]], x[known[-1]], _LINE_POINTS)
    return grid, np.interp(grid, x[known], y[known])


def _draw(fit: AnyFit, title: str, build: Callable[[AnyStratum], _Cloud], note: str = "") -> Chart:
    strata = fit_data.strata_of(fit)
    canvas.check_panels(len(strata), "Fit fewer strata.")
    clouds = {fit_data.stratum_name(stratum): build(stratum) for stratum in strata}
    first = next(iter(clouds.values()))
    points = pl.concat(
        pl.DataFrame({"gene": fit_data.gene_names(s), "panel": panel, "x": c.x, "y": c.y})
        for s, (panel, c) in zip(strata, clouds.items(), strict=True)
    )
    x, y = (pl.col(name).log() if name in first.logged else pl.col(name) for name in "xy")
    points, lost = crowding.drawable(points.with_columns(_x=x, _y=y), "_x", "_y", noun="gene")
    if points.is_empty():
        raise DataError("No gene has a variance to plot. See fit.problems().")
    points, thinned = crowding.thin(points.drop("_x", "_y"), x, y)
    position = {
        name: axis(name, label, **({"type": "log"} if name in first.logged else {}))
        for name, label in (("x", first.x_title), ("y", first.y_title))
    }
    for name in first.logged:
        position[name]["axis"]["format"] = ".4~g"
    tips = canvas.tooltips(points, gene=fit_data.gene_title(fit), x=first.x_title, y=first.y_title)
    size, opacity = (12, 0.4) if points.height > 300 * len(clouds) else (30, 0.7)
    dots = layer("points").mark_circle(color=BLUE, size=size, opacity=opacity, aria=False)
    marks, layers = [dots.encode(**position, tooltip=tips)], {"points": points}
    lines = [
        pl.DataFrame({"panel": panel, "line": name, "x": line[0], "y": line[1]})
        for panel, cloud in clouds.items()
        for name, line in cloud.lines.items()
        if len(line[0])
    ]
    if lines:
        # With many strata the lines would outweigh the points, and their panels are small.
        step = 1 + len(lines) // 25
        ends = (pl.int_range(pl.len()) % step == 0) | (pl.col("x") == pl.max("x"))
        layers["lines"] = pl.concat(line.filter(ends) for line in lines)
        names = layers["lines"]["line"].unique(maintain_order=True).to_list()
        color = canvas.colors("line", "", names)
        color["scale"]["range"] = [INK if name in _REFERENCES else RED for name in names]
        marks.append(layer("lines").mark_line(aria=False).encode(**position, color=color))
    heading = canvas.heading(title, [note, thinned, lost, fit_data.unfitted_note(fit)])
    return canvas.assemble(marks, canvas.inline(layers), list(clouds), heading)
