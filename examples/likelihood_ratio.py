"""A negative binomial likelihood ratio test of one gene in six patients, step by step."""

import math
import warnings

import polars as pl

import tidygene as tg

patients = pl.DataFrame(
    {
        "group": ["control"] * 3 + ["treatment"] * 3,
        "count": [1000, 400, 700, 2100, 3200, 1000],
    }
)

print("1. Fit one mean for everyone.")
reduced = tg.glm_nb(patients, "count ~ 1", normalize=None)
(log_mean,) = reduced.tidy()["estimate"]
theta, log_lik_reduced = reduced.glance().select("theta", "log_lik").row(0)
print(f"   mean = {math.exp(log_mean):.0f}")
print(f"   theta = {theta:.6f}, log-likelihood = {log_lik_reduced:.6f}")

print("2. Fit a mean for each group. Less spread is left over, so theta rises.")
full = tg.glm_nb(patients, "count ~ group", normalize=None)
log_control, log_ratio = full.tidy()["estimate"]
theta, log_lik_full = full.glance().select("theta", "log_lik").row(0)
print(f"   control mean = {math.exp(log_control):.0f}, fold change = {math.exp(log_ratio):.0f}")
print(f"   theta = {theta:.6f}, log-likelihood = {log_lik_full:.6f}")

print("3. Refer twice the gain in log-likelihood to chi-square on 1 degree of freedom.")
statistic = 2 * (log_lik_full - log_lik_reduced)
print(f"   lambda = {statistic:.6f}, p = {math.erfc(math.sqrt(statistic / 2)):.6f}")

print("4. lrt does all of that in one call.")
with warnings.catch_warnings():
    # It warns that six patients are too few for chi-square, which is the point of step 5.
    warnings.simplefilter("ignore", tg.TidygeneWarning)
    statistic, p_value = full.lrt("~ 1").select("statistic", "p_value").row(0)
print(f"   lambda = {statistic:.6f}, p = {p_value:.6f}")

print("5. Chi-square rejects too often in so small a study. anova allows for its size.")
statistic, p_value = full.anova("~ 1").select("statistic", "p_value").row(0)
print(f"   F = {statistic:.6f}, p = {p_value:.6f}")
