# Writes the marginal means and contrasts that test_marginal_means.py compares with.
# They were made with emmeans 1.8.4. Run it through `python tests/r/inputs.py`.
suppressMessages({library(emmeans); library(splines)})
emm_options(msg.interaction = FALSE)
folders <- commandArgs(TRUE)
long <- read.csv(file.path(folders[1], "two_genes.csv"), na.strings = "", stringsAsFactors = TRUE)
long <- na.omit(long[c("gene", "expression", "lineage", "sex", "age", "batch", "w")])

models <- c(
  cells = "batch * sex + lineage + age", splines = "batch * ns(age, 2) + sex",
  weights = "batch * sex + poly(age, 2) * lineage", by_gene = "batch * w + sex + age",
  offset = "batch + sex * bs(age, df=3) + offset(log(w)) + offset(w)"
)
each_fit <- function(name, verb) {
  rows <- list()
  for (model in names(models)) for (gene in unique(long$gene)) {
    data <- long[long$gene == gene, ]
    formula <- as.formula(paste("expression ~", models[[model]]))
    fit <- if (model == "weights") lm(formula, data, weights = w) else lm(formula, data)
    rows[[length(rows) + 1]] <- cbind(model, gene, verb(fit, data))
  }
  write.csv(do.call(rbind, rows), file.path(folders[2], paste0(name, ".csv")), row.names = FALSE, na = "")
}
# cov.keep stops emmeans from taking a number with few values for a factor.
means <- function(fit, data, specs, ...) emmeans(fit, specs, data = data, cov.keep = character(), ...)
intervals <- function(grid, keys) {
  setNames(as.data.frame(summary(grid, level = 0.9)), c(keys, "estimate", "std_error", "df", "conf_low", "conf_high"))
}
tests <- function(grid) {
  table <- as.data.frame(summary(grid, adjust = "none"))
  setNames(table, c("term", "sex", "estimate", "std_error", "df", "statistic", "p_value"))
}

each_fit("emmeans_cells", function(fit, data) intervals(means(fit, data, ~ batch * sex), c("batch", "sex")))
each_fit("emmeans_curve", function(fit, data) {
  intervals(means(fit, data, ~ age * batch, at = list(age = c(18, 33.5, 50))), c("age", "batch"))
})
each_fit("emmeans_pairs", function(fit, data) tests(contrast(means(fit, data, ~ batch | sex), "revpairwise")))
each_fit("emmeans_reference", function(fit, data) tests(contrast(means(fit, data, ~ batch | sex), "trt.vs.ctrl", ref = 2)))

# emmeans' Kenward-Roger standard errors are inflated, so those come from Satterthwaite's method.
mixed <- read.csv(file.path(folders[1], "repeats.csv"), stringsAsFactors = TRUE)
mixed <- mixed[mixed$gene == mixed$gene[1], ]
fit <- lmerTest::lmer(expression ~ batch * sex + (1 | donor), mixed, weights = w, control = lme4::lmerControl("bobyqa"))
table <- intervals(emmeans(fit, ~ batch * sex, lmer.df = "satterthwaite"), c("batch", "sex"))
table <- cbind(gene = mixed$gene[1], table[c("batch", "sex", "estimate", "std_error")])
write.csv(table, file.path(folders[2], "emmeans_mixed.csv"), row.names = FALSE)
