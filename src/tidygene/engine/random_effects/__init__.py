"""The algebra of random effects, which mixed models and ``block=`` share.

A gene's response is y = Xβ + Zu + e, with Var e = σ²W⁻¹ for its weights W, and Var u = σ²Γ.
The fixed effects are dealt with first, by ordinary least squares, which leaves residuals r with
the sum of squares RSS on d degrees of freedom. With M the projection that makes those residuals,
all that REML needs of the design and of the response is

    N = Z′WMZ    and    g = Z′Wr.

At a given Γ, write V = W⁻¹ + ZΓZ′ and P = V⁻¹ − V⁻¹X(X′V⁻¹X)⁻X′V⁻¹. Then

    û = (N + Γ⁻¹)⁻¹g               the predicted random effects: a ridge regression on Z,
    Z′Py = g − Nû,
    y′Py = RSS − g′û               which is d times the estimate of σ²,
    log|I + ΓN| + d·log(y′Py)      the REML deviance, with σ² profiled out, up to a constant.

An estimate of a fixed effect follows in the same way. If least squares gives it as h′Wy, with the
variance σ²h′Wh when Γ = 0, put a = Z′Wh. Then generalised least squares gives h′Wy − a′û, with the
variance σ²(h′Wh + a′(N + Γ⁻¹)⁻¹a). What a gene can estimate is thus left to the one solver.

N is never formed. The effects of one grouping, such as donors, are *absorbed*: Z′WZ has a small
block for each donor, so they are eliminated one donor at a time, and the cost is in proportion to
their number. The effects of other groupings, and the columns of X, are the few *dense* columns.

Arrays of samples have genes on their last axis, as everywhere. Arrays of random effects have genes
on their first, so that ``@`` multiplies each gene's matrices. On either, a gene axis of length 1 is
shared by all genes, which is how complete, unweighted data do their work on the design only once.
"""
