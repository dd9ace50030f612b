"""How a fit prints: what was done, in a few lines, from what the fit already holds."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from tidygene.data.memory import InMemoryPart
from tidygene.data.roles import Roles, list_keys, pick, with_gaps
from tidygene.engine.arrays import IntArray
from tidygene.engine.prior import Prior
from tidygene.engine.status import Status
from tidygene.errors import counted, listing, quote
from tidygene.models.counts.stratum import CountStratumFit
from tidygene.models.linear.stratum import LinearStratumFit
from tidygene.results.protocol import StratumFit, Unfitted

if TYPE_CHECKING:
    from tidygene.results.fit import Fit

_MOST_VARIABLES = 10
_MOST_CHARACTERS = 500
_WIDTH = 100
_GENES_AT_ONCE = 1_000
_NORMALIZATIONS = {
    "tmm": "TMM",
    "rle": "RLE",
    "upperquartile": "upper quartile",
    "total": "total counts",
    "offset": "by the formula's offset",
    None: "none",
}


def as_text(fit: "Fit[Any]") -> str:
    """The summary for a terminal."""
    title, sections = _summarize(fit)
    margin = max(map(len, sections)) + 4
    lines = [title]
    for heading, facts in sections.items():
        for i, fact in enumerate(facts):
            start = ("" if i else f"  {heading}").ljust(margin)
            indent = " " * (margin + 2)
            lines += textwrap.wrap(
                fact, _WIDTH, initial_indent=start, subsequent_indent=indent, break_on_hyphens=False
            )
    return "\n".join(lines)


def as_html(fit: "Fit[Any]") -> str:
    """The summary for a notebook."""
    title, sections = _summarize(fit)
    left = 'style="text-align: left; vertical-align: top"'
    rows = "".join(
        f"<tr><th {left}>{heading}</th><td {left}>{'<br>'.join(map(escape, facts))}</td></tr>"
        for heading, facts in sections.items()
    )
    # The classes keep a notebook from reading the text between two dollar signs as mathematics.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<strong>{escape(title)}</strong><table>{rows}</table></div>"
    )


@np.errstate(all="ignore")
def _summarize(fit: "Fit[Any]") -> tuple[str, dict[str, list[str]]]:
    """A title, and the facts under each heading that has any."""
    strata, roles = fit._fitted, fit._dataset.roles
    unfitted = [stratum for stratum in fit._strata if isinstance(stratum, Unfitted)]
    sections: dict[str, Iterable[str]] = {
        "Formula": [strata[0].design.formula.text],
        "Data": _sizes(strata, roles),
        "Strata": _strata(fit._strata, roles),
        "Variables": _variables(strata),
        "Confounded": _confounded(strata),
        "Left out": _left_out(strata, unfitted, roles),
        "Normalisation": _normalization(strata),
        "Weights": _weights(strata, roles),
        "Block": _block(strata, roles),
        "Dispersion": _dispersion(strata),
        "Prior": _prior(strata, roles),
        "Status": _statuses(strata, unfitted),
    }
    facts = {heading: list(map(_shortened, lines)) for heading, lines in sections.items()}
    return f"{type(fit).__name__}: {_kind(strata[0])}", {h: f for h, f in facts.items() if f}


def _shortened(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."


def _span(values: Iterable[float], form: str = ".3g") -> str:
    """One number, or the range of several."""
    ordered = sorted(values)
    ends = ("infinite" if np.isinf(v) else format(v, form) for v in (ordered[0], ordered[-1]))
    return " to ".join(dict.fromkeys(ends))


def _how_many(counts: Sequence[int], noun: str) -> str:
    return counted(counts[0], noun) if len(set(counts)) == 1 else f"{_span(counts, ',')} {noun}s"


def _among(count: int, strata: Sequence[StratumFit]) -> str:
    return f" in {counted(count, 'stratum')}" if len(strata) > 1 else ""


def _kind(stratum: StratumFit) -> str:
    if not isinstance(stratum, LinearStratumFit):
        return "negative binomial regression"
    kind = "linear model" if stratum.model.voom is None else "voom linear model of log2 CPM"
    return f"{kind}, moderated" if stratum.moderated else kind


def _sizes(strata: Sequence[StratumFit], roles: Roles) -> Iterator[str]:
    genes = _how_many([s.data.genes.height for s in strata], "gene")
    genes = f"{genes} ({listing(roles.by)})" if roles.by else "one model"
    counts = [s.design.samples for s in strata]
    if roles.sample:
        samples = f"{_how_many(counts, 'sample')} ({listing(roles.sample)})"
    else:
        even = all(np.ptp(s.data.rows) == 0 for s in strata)
        samples = ("" if even else "up to ") + _how_many(counts, "row")
    coefficients = _how_many([len(s.design.labels) for s in strata], "coefficient")
    yield f"{genes}, {samples}, {coefficients}{' in each stratum' if len(strata) > 1 else ''}"


def _strata(strata: Sequence[StratumFit | Unfitted], roles: Roles) -> Iterator[str]:
    if roles.within:
        keys = pl.concat([stratum.data.key for stratum in strata])
        yield f"{keys.height:,} of {listing(roles.within)}: {list_keys(keys)}"


def _variables(strata: Sequence[StratumFit]) -> Iterator[str]:
    formula = strata[0].design.formula
    for atom in formula.atoms[:_MOST_VARIABLES]:
        codings = Counter(stratum.design.codings[atom] for stratum in strata)
        usual, count = codings.most_common(1)[0]
        line = f"{atom.label}: {usual.describe()}"
        if any(stratum.design.is_gene_specific(atom) for stratum in strata):
            line += "; varies by gene"
        if count < len(strata):
            same = all(coding.levels[:1] == usual.levels[:1] for coding in codings)
            change = "other levels" if same else "other levels, and not always this baseline,"
            line += f"; {change}{_among(len(strata) - count, strata)}"
        yield line
    if len(formula.atoms) > _MOST_VARIABLES:
        yield f"and {len(formula.atoms) - _MOST_VARIABLES:,} more"
    if formula.offsets:
        yield "offset: " + " + ".join(atom.label for atom in formula.offsets)


def _confounded(strata: Sequence[StratumFit]) -> Iterator[str]:
    designs = [s.design for s in strata if len(s.design.shared_basis.aliased)]
    if designs:
        first, *others = designs[0].dependencies()
        more = f", and {len(others):,} more" if others else ""
        outcome = "later columns are dropped" if designs[0].drops else "what is inseparable is null"
        yield f"{first}{more}{_among(len(designs), strata)}; {outcome}"


def _left_out(
    strata: Sequence[StratumFit], unfitted: Sequence[Unfitted], roles: Roles
) -> Iterator[str]:
    sheets = [s.data.sheet.left_out for s in strata if s.data.sheet.left_out.height]
    if sheets:
        samples = pl.concat(sheets, how="diagonal_relaxed")
        count = counted(samples.height, "sample" if roles.sample else "row")
        keys = pick(samples, roles.sample).unique(maintain_order=True) if roles.sample else None
        yield f"{count} with a null in {with_gaps(*sheets)}" + (
            "" if keys is None else f": {list_keys(keys)}"
        )
    cells = observed = 0
    empty = []
    for stratum in strata:
        assert isinstance(stratum, LinearStratumFit | CountStratumFit)
        observed += int(stratum.summary.nobs.sum())
        # Without a sample key, a gene with fewer rows than the others lacks nothing.
        rows = stratum.design.samples
        if roles.sample:
            cells += rows * stratum.data.genes.height
            if stratum.summary.nobs.max() < rows and len(places := _empty_samples(stratum)):
                names = pick(stratum.data.sheet.table, roles.sample)[places]
                empty += [(*(key[0] for key in stratum.data.key), *row) for row in names.rows()]
        else:
            cells += int(np.minimum(stratum.data.rows, rows).sum())
    if empty:
        yield f"{counted(len(empty), 'sample')} with no values: {listing(empty)}"
    if cells > observed:
        yield f"{cells - observed:,} of {cells:,} values, which are missing or have no weight"
    if unfitted:
        keys = pl.concat([stratum.data.key for stratum in unfitted])
        yield f"{counted(len(unfitted), 'stratum')} that could not be fitted: {list_keys(keys)}"


def _empty_samples(stratum: StratumFit) -> IntArray:
    """The samples whose response is null in every gene, unless that takes reading files."""
    response, kept = stratum.design.formula.response, stratum.data.sheet.kept
    assert response is not None
    places = np.arange(stratum.design.samples)
    for part in stratum.data.parts:
        if not isinstance(part, InMemoryPart):
            return places[:0]
        measures = part.load().measures
        # A sample drops out at its first value, so little beyond the first block is looked at.
        for start in range(0, len(part.genes), _GENES_AT_ONCE):
            block = (places if kept is None else kept[places], slice(start, start + _GENES_AT_ONCE))
            gaps = np.isnan(np.sum([measures[name][block] for name in response.variables], axis=0))
            places = places[gaps.all(axis=1)]
    return places


def _normalization(strata: Sequence[StratumFit]) -> Iterator[str]:
    libraries = [s.libraries for s in strata if s.libraries is not None]
    if not libraries:
        return
    method = libraries[0].method
    line = _NORMALIZATIONS.get(method, str(method))
    if method not in (None, "offset"):
        line += f"; libraries of {_span(np.concatenate([x.sizes for x in libraries]), ',.0f')}"
    if method not in (None, "offset", "total"):
        line += f"; factors {_span(np.concatenate([x.factors for x in libraries]))}"
    yield line


def _weights(strata: Sequence[StratumFit], roles: Roles) -> Iterator[str]:
    first = strata[0]
    if first.passes.reader.weights is not None:
        yield f"from the column {quote(first.passes.reader.weights)}"
    if isinstance(first, LinearStratumFit) and first.model.voom is not None:
        yield "from the counts' mean-variance trend"
    weighted = [(w, s.data) for s in strata if (w := s.sample_weights()) is not None]
    if weighted:
        weights, data = min(weighted, key=lambda pair: pair[0].min())
        lowest = pick(data.sheet.table, roles.sample).row(int(weights.argmin()))
        lowest = (*(key[0] for key in data.key), *lowest)
        span = _span(np.concatenate([w for w, _ in weighted]))
        yield f"sample weights of {span}; lowest for {quote(lowest)}"


def _block(strata: Sequence[StratumFit], roles: Roles) -> Iterator[str]:
    found = [c for s in strata if isinstance(s, LinearStratumFit) and (c := s.model.correlation)]
    if found:
        # A block is the one covariate that is not in the formula.
        names = [n for n in roles.covariates if n not in strata[0].design.formula.covariates]
        blocks = _how_many([len(correlation.blocks) for correlation in found], "block")
        yield f"{listing(names)}: {blocks}, correlation {_span(c.value for c in found)}"


def _dispersion(strata: Sequence[StratumFit]) -> Iterator[str]:
    counts = [stratum for stratum in strata if isinstance(stratum, CountStratumFit)]
    if shared := [s.shared.dispersion for s in counts if s.shared is not None]:
        yield f"{_span(shared)}, shared, with a quasi-likelihood variance for each gene"
    elif counts and counts[0].model.mode == "known":
        yield f"known: {_span(np.concatenate([s.summary.dispersion for s in counts]))}"
    elif counts:
        values = np.concatenate([s.summary.dispersion[s.summary.status == 0] for s in counts])
        typical = f"; median {np.median(values):.3g}" if len(values) else ""
        yield f"by maximum likelihood for each gene{typical}"


def _prior(strata: Sequence[StratumFit], roles: Roles) -> Iterator[str]:
    priors: list[Prior] = []
    for stratum in strata:
        if isinstance(stratum, LinearStratumFit) and stratum.prior is not None:
            priors.append(stratum.prior)
        elif isinstance(stratum, CountStratumFit) and stratum.shared is not None:
            priors.append(stratum.shared.prior)
    if priors:
        df = _span(prior.typical_df for prior in priors)
        sigma = _span(np.sqrt(np.nanmedian(prior.variance)) for prior in priors)
        yield f"{df} df, sigma {sigma}, by {' or '.join(sorted({p.estimator for p in priors}))}"
        if len(priors) < len(strata):
            yield f"none{_among(len(strata) - len(priors), strata)} with too few genes"
    elif isinstance(strata[0], LinearStratumFit) and roles.by:
        yield "none; moderate() lets genes share what they know of their variance"


def _statuses(strata: Sequence[StratumFit], unfitted: Sequence[Unfitted]) -> Iterator[str]:
    counts = np.sum([np.bincount(s.status(), minlength=len(Status)) for s in strata], axis=0)
    counts[Status.NO_DESIGN] += sum(stratum.data.genes.height for stratum in unfitted)
    line = ", ".join(f"{counts[code]:,} {code.name.lower()}" for code in Status if counts[code])
    yield line if counts[Status.OK] == counts.sum() else f"{line}; see problems()"
