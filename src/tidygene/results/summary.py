"""How a fit prints: what was done, in a few lines, from what the fit already holds."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from html import escape

import numpy as np
import polars as pl

from tidygene.data.roles import Roles, list_keys, pick, with_gaps
from tidygene.data.stratum import Unfitted
from tidygene.engine.arrays import IntArray
from tidygene.engine.status import Status
from tidygene.errors import among, counted, how_many, listing, shortened
from tidygene.results.protocol import Description, StratumFit

_MOST_VARIABLES = 10
_MOST_CHARACTERS = 500
_WIDTH = 100


def as_text(summary: Description) -> str:
    """Lay a summary out for a terminal."""
    title, sections = summary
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


def as_html(summary: Description) -> str:
    """Lay a summary out for a notebook."""
    title, sections = summary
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
def describe_fit(name: str, every: Sequence[StratumFit | Unfitted], roles: Roles) -> Description:
    """Put the family's own description among the facts that all fits have."""
    strata = [stratum for stratum in every if not isinstance(stratum, Unfitted)]
    unfitted = [stratum for stratum in every if isinstance(stratum, Unfitted)]
    family = strata[0].describe(strata, roles)
    sections: dict[str, Iterable[str]] = {
        "Formula": [strata[0].design.formula.text],
        "Data": _sizes(strata, roles),
        "Strata": _strata(every, roles),
        "Variables": _variables(strata),
        "Confounded": _confounded(strata),
        "Left out": _left_out(strata, unfitted, roles),
        **family.facts,
        "Status": _statuses(strata, unfitted),
    }
    facts = {
        heading: [shortened(line, _MOST_CHARACTERS) for line in lines]
        for heading, lines in sections.items()
    }
    shown = {heading: lines for heading, lines in facts.items() if lines}
    return Description(f"{name}: {family.title}", shown)


def _sizes(strata: Sequence[StratumFit], roles: Roles) -> Iterator[str]:
    genes = how_many([s.data.genes.height for s in strata], "gene")
    genes = f"{genes} ({listing(roles.by)})" if roles.by else "one model"
    counts = [s.design.samples for s in strata]
    if roles.sample:
        samples = f"{how_many(counts, 'sample')} ({listing(roles.sample)})"
    else:
        even = all(np.ptp(s.data.rows) == 0 for s in strata)
        samples = ("" if even else "up to ") + how_many(counts, "row")
    coefficients = how_many([len(s.design.labels) for s in strata], "coefficient")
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
            line += f"; {change}{among(len(strata) - count, len(strata))}"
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
        yield f"{first}{more}{among(len(designs), len(strata))}; {outcome}"


def _left_out(
    strata: Sequence[StratumFit], unfitted: Sequence[Unfitted], roles: Roles
) -> Iterator[str]:
    sheets = [s.data.left_out for s in strata if s.data.left_out.height]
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
        observed += int(stratum.summary.nobs.sum())
        # Without a sample key, a gene with fewer rows than the others lacks nothing.
        rows = stratum.design.samples
        if roles.sample:
            cells += rows * stratum.data.genes.height
            if stratum.summary.nobs.max() < rows and len(places := _empty_samples(stratum)):
                names = pick(stratum.data.samples, roles.sample)[places]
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
    """Find the samples whose response is null in every gene, unless that takes reading files."""
    response, data = stratum.design.formula.response, stratum.data
    empty = set.intersection(*(part.empty_samples(response.variables) for part in data.parts))
    used = np.arange(data.samples.height) if data.kept is None else data.kept
    return np.flatnonzero(np.isin(used, list(empty)))


def _statuses(strata: Sequence[StratumFit], unfitted: Sequence[Unfitted]) -> Iterator[str]:
    counts = np.sum([np.bincount(s.status(), minlength=len(Status)) for s in strata], axis=0)
    counts[Status.NO_DESIGN] += sum(stratum.data.genes.height for stratum in unfitted)
    line = ", ".join(f"{counts[code]:,} {code.name.lower()}" for code in Status if counts[code])
    yield line if counts[Status.OK] == counts.sum() else f"{line}; see problems()"
