"""Textbook fits of one gene at a time, to hold the batched ones against."""

import re
from itertools import product

import numpy as np
import polars as pl
from agreement import KEYS, assert_values
from scipy import linalg, stats


def long(matrix, name="y", **columns):
    """Genes × samples as a frame. A further column is a matrix, or a value for each sample."""
    matrix = np.atleast_2d(matrix)
    gene, sample = np.indices(matrix.shape).reshape(2, -1)
    spread = {k: np.broadcast_to(v, matrix.shape).ravel() for k, v in columns.items()}
    return pl.DataFrame({"gene": gene, "sample": sample, name: matrix.ravel(), **spread})


def each_gene(table):
    return {key[0]: rows for key, rows in table.group_by(KEYS["by"], maintain_order=True)}


def coded(rows, labels):
    """The design matrix that these labels describe."""

    def column(part):
        if part == "Intercept":
            return np.ones(rows.height)
        name, level = re.fullmatch(r"(\w+)(?:\[(?:T\.)?(.*)\])?", part).groups()
        values = rows[name].to_numpy()
        return values if level is None else values == level

    columns = [np.prod([column(p) for p in label.split(":")], axis=0) for label in labels]
    return np.array(columns, float).T


def spanning(rows, terms):
    """An intercept and these terms, with an indicator for every level."""

    def labels(name):
        levels = rows[name].unique(maintain_order=True)
        return [f"{name}[{level}]" for level in levels] if levels.dtype == pl.String else [name]

    crossed = [":".join(c) for term in terms for c in product(*map(labels, term.split(":")))]
    return coded(rows, ["Intercept", *crossed])


def rank(x):
    return np.linalg.matrix_rank(x, tol=1e-9) if x.size else 0


def estimable(x, contrast):
    return rank(np.vstack([x, contrast])) == rank(x)


class LeastSquares:
    """By the pseudo-inverse. ``correlation`` is a matrix."""

    def __init__(self, x, y, weights, correlation=None):
        root = np.diag(np.sqrt(weights))
        if correlation is not None:
            values, vectors = linalg.eigh(correlation)
            root = vectors / np.sqrt(values) @ vectors.T @ root
        self.x, self.y, self.root, self.nobs, self.rank = x, y, root, len(y), rank(x)
        self.inverse = np.linalg.pinv(root @ x, rcond=1e-11)
        self.beta = self.inverse @ root @ y
        self.whitened = root @ (y - x @ self.beta)
        self.rss, self.df = self.whitened @ self.whitened, self.nobs - self.rank
        self.variance = self.rss / self.df if self.df else np.nan

    def contrast(self, weights):
        estimate = weights @ self.beta if estimable(self.x, weights) else np.nan
        error = np.sqrt(self.variance) * linalg.norm(weights @ self.inverse) + 0 * estimate
        return {
            "estimate": estimate,
            "std_error": error,
            "p_value": 2 * stats.t.sf(abs(estimate / error), self.df),
        }

    def test(self, larger, smaller):
        df = larger.rank - smaller.rank
        f = (smaller.rss - larger.rss) / df / self.variance if df else np.nan
        return {"df": df, "statistic": f, "p_value": stats.f.sf(f, df, self.df)}

    def glance(self, null):
        log_lik = np.linalg.slogdet(self.root)[1]
        log_lik -= self.nobs / 2 * (np.log(2 * np.pi * self.variance * self.df / self.nobs) + 1)
        return self.test(self, null) | {
            "r_squared": 1 - self.rss / null.rss,
            "adj_r_squared": 1 - self.variance / null.variance,
            "sigma": np.sqrt(self.variance),
            "log_lik": log_lik,
            "bic": np.log(self.nobs) * (self.rank + 1) - 2 * log_lik,
            "df_residual": self.df,
            "nobs": self.nobs,
        }

    def augment(self):
        hat = np.diag(self.root @ self.x @ self.inverse)
        spare = np.where(hat < 1 - 1e-9, 1 - hat, np.nan)
        standardized = self.whitened / np.sqrt(self.variance * spare)
        return {
            ".fitted": self.x @ self.beta,
            ".resid": self.y - self.x @ self.beta,
            ".hat": hat,
            ".std_resid": standardized,
            ".cooksd": standardized**2 * hat / spare / self.rank,
        }


def assert_each_gene(fit, terms, correlation=None):
    """Every verb of a linear fit of ``y``. ``correlation`` makes a matrix from a gene's rows."""
    labels = fit.tidy()["term"].unique(maintain_order=True).to_list()
    mixed = np.zeros(len(labels))
    mixed[[-1, 1]] = 1, -0.5
    contrast = fit.contrast({"mixed": {labels[-1]: 1, labels[1]: -0.5}})
    tables = [fit.tidy(), contrast, fit.anova(), fit.anova(drop=terms[-1]), fit.glance()]
    tidy, contrast, anova, dropped, glance = map(each_gene, tables)
    for gene, rows in each_gene(fit.augment().drop_nulls(".fitted")).items():
        weights = rows[".weight"].to_numpy() if ".weight" in rows else np.ones(rows.height)
        data = rows["y"].to_numpy(), weights, correlation and correlation(rows)
        full = LeastSquares(coded(rows, labels), *data)

        def model(terms, rows=rows, data=data):
            return LeastSquares(spanning(rows, terms), *data)

        def without(term):
            return [t for t in terms if not set(term.split(":")) <= set(t.split(":"))]

        assert_values(tidy[gene], [full.contrast(row) for row in np.eye(len(labels))])
        absent = tidy[gene]["estimate"].is_null()
        assert absent.equals(tidy[gene]["status"] == "not_estimable")
        assert_values(contrast[gene], [full.contrast(mixed)])
        pairs = [(model([*without(t), t]), model(without(t))) for t in anova[gene]["term"]]
        assert_values(anova[gene], [full.test(*pair) for pair in pairs])
        assert_values(dropped[gene], [full.test(full, model(without(terms[-1])))])
        assert_values(rows, full.augment())
        if full.df and "Intercept" in labels:
            assert_values(glance[gene], [full.glance(model([]))])
