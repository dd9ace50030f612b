# Writes the tables that test_against_r.py compares with. Run it through `python tests/r/inputs.py`.
# It uses only methods that have not changed from limma 3.54 and edgeR 3.40 to their later versions.
suppressMessages({library(edgeR); library(splines); library(broom)})
source(file.path(commandArgs(TRUE)[2], "frames.R"))
snake <- function(table) setNames(as.data.frame(table), gsub("(.)\\.", "\\1_", names(table)))
label <- function(term) {
  term <- sub("(Intercept)", "Intercept", term, fixed = TRUE)
  term <- gsub("(lineage|sex|batch)(\\w+)", "\\1[T.\\2]", term)
  gsub(" = ", "=", gsub("\\)(\\d+)", ")[\\1]", term))
}

# One lm() for each gene -----------------------------------------------------------------------

models <- c(
  numeric = "age", factor = "batch", square = "age + I(age^2)", poly = "poly(age, 2)",
  bs = "bs(age, df=4)", ns = "ns(age, 3)", scale = "scale(age) + sex",
  slopes = "age * lineage", cells = "batch * sex + age", weights = "age * lineage",
  offset = "lineage + offset(log(age))", origin = "0 + age + I(age^2)", by_gene = "w + lineage"
)
long <- read_long("two_genes")
each_fit <- function(names, verb) stack_up(names, function(model) {
  stack_up(split(long, long$gene), function(rows) {
    formula <- as.formula(paste("expression ~", models[[model]]))
    fit <- lm(formula, rows, weights = if (model == "weights") w)
    cbind(model, gene = rows$gene[1], snake(verb(fit, rows)))
  })
})
save_table("models", data.frame(model = names(models), formula = paste("expression ~", models)))
save_table("lm_tidy", transform(
  each_fit(names(models), function(fit, rows) tidy(fit, conf.int = TRUE)), term = label(term)
))
save_table("lm_glance", each_fit(names(models), function(fit, rows) {
  # summary.lm has not always taken an offset out of R-squared and F, so do it for it.
  if (!is.null(fit$offset)) fit <- lm(expression - log(age) ~ lineage, rows)
  table <- glance(fit)
  setNames(table, sub("loglik", "log_lik", tolower(names(table))))
}))
save_table("lm_augment", each_fit(c("ns", "weights", "offset"), function(fit, rows) {
  data.frame(sample = rows$sample, .fitted = fitted(fit), .resid = resid(fit), .hat = hatvalues(fit),
             .std_resid = rstandard(fit), .cooksd = cooks.distance(fit))
}))
save_table("lm_nested", each_fit(c("poly", "ns", "slopes", "cells", "weights"), function(fit, rows) {
  test <- anova(lm(expression ~ age, rows, weights = fit$weights), fit)
  data.frame(df = test$Df[2], df_residual = test$Res.Df[2], rss = test$RSS[2],
             rss_reduced = test$RSS[1], statistic = test$F[2], p_value = test$`Pr(>F)`[2])
}))
save_table("lm_type_2", each_fit(c("scale", "slopes", "cells", "weights"), function(fit, rows) {
  subset(tidy(car::Anova(fit)), term != "Residuals", c(term, df, statistic, p.value))
}))

economy <- setNames(longley, c("prices", "gnp", "unemployed", "forces", "people", "year", "employed"))
save_table("longley", economy)
save_table("longley_tidy", transform(snake(tidy(lm(employed ~ ., economy))), term = label(term)))

# limma ----------------------------------------------------------------------------------------

term_table <- function(fit, column) {
  p <- fit$p.value[, column]
  data.frame(gene = rownames(fit), estimate = fit$coefficients[, column],
             std_error = fit$stdev.unscaled[, column] * sqrt(fit$s2.post),
             statistic = fit$t[, column], df = fit$df.total, p_value = p,
             p_adjusted = p.adjust(p, "BH"))
}
long <- read_long("arrays"); sheet <- samples_of(long)
y <- matrix_of(long, "expression"); design <- model.matrix(~ lineage + age + sex, sheet)
fit <- lmFit(y, design); plain <- eBayes(fit)

save_table("prior", data.frame(df_prior = plain$df.prior, sigma_prior = sqrt(plain$s2.prior)))
save_table("moderated", few(cbind(term_table(plain, 2), mean_expression = fit$Amean)))
save_table("log_odds", few(data.frame(gene = rownames(y), log_odds = plain$lods[, 2])))
save_table("trend", few(term_table(eBayes(fit, trend = TRUE), 2)))
save_table("weighted", few(term_table(eBayes(lmFit(y, design, weights = matrix_of(long, "w"))), 2)))
save_table("threshold", few(term_table(treat(fit, lfc = 0.2), 2)[c("gene", "p_value", "p_adjusted")]))
joint <- topTable(plain, coef = 2:3, number = Inf, sort.by = "none")
save_table("moderated_f", few(data.frame(gene = rownames(y), statistic = joint$F, p_value = joint$P.Value)))
for (trend in c(FALSE, TRUE)) {
  table <- term_table(eBayes(fit, trend = trend, robust = TRUE), 2)
  save_table(if (trend) "robust_trend" else "robust", table[c("gene", "p_value")])
}

p <- plain$p.value[, 2]
adjusted <- data.frame(gene = rownames(y), sapply(c("BH", "BY", "holm", "bonferroni"), p.adjust, p = p),
                       qvalue = qvalue::qvalue(p, lambda = 0.5)$qvalues)[order(p), ]
save_table("adjusted", rbind(adjusted[1:20, ], few(adjusted[-(1:20), ], 20)))

cleaned <- removeBatchEffect(y, sheet$batch, design = model.matrix(~ lineage, sheet))
save_table("batch_removed", long_of(few(cleaned, 3), "expression"))
save_table("sample_weights",
           data.frame(sample = colnames(y), weight = arrayWeights(y, design, method = "reml")))

long <- read_long("repeats"); y <- matrix_of(long, "expression"); donor <- samples_of(long)$donor
correlation <- duplicateCorrelation(y, design, block = donor)$consensus.correlation
table <- term_table(eBayes(lmFit(y, design, block = donor, correlation = correlation)), 2)
save_table("block", table[c("gene", "p_value")])
save_table("block_correlation", data.frame(correlation))

# edgeR, voom and glm.nb -----------------------------------------------------------------------

long <- read_long("counts"); y <- DGEList(matrix_of(long, "count"))
design <- model.matrix(~ library_type + I(condition == "treated"), samples_of(long))
y <- calcNormFactors(y[filterByExpr(y, design), , keep.lib.sizes = FALSE])
save_table("expressed", data.frame(gene = rownames(y)))
save_table("library_sizes", stack_up(c("TMM", "RLE", "upperquartile"), function(method) {
  data.frame(normalize = tolower(method), sample = colnames(y), library_size = y$samples$lib.size,
             norm_factor = calcNormFactors(y$counts, method = method))
}))
save_table("log_cpm", long_of(few(cpm(y, log = TRUE, prior.count = 2), 15), "log_cpm"))

v <- voom(y, design, span = 0.5); dimnames(v$weights) <- dimnames(y)
save_table("voom", few(term_table(eBayes(lmFit(v, design)), 3)))
save_table("voom_weights", long_of(few(v$weights, 15), ".weight"))

test <- glmLRT(glmFit(y, design, dispersion = 0.05), coef = 3)$table
save_table("known_dispersion", few(data.frame(
  gene = rownames(y), log2_fold_change = test$logFC, mean_expression = test$logCPM,
  statistic = test$LR, p_value = test$PValue
)))

log_size <- getOffset(y); control <- glm.control(1e-10, 200)
save_table("glm_nb", stack_up(rownames(few(y$counts, 80)), function(gene) {
  count <- y$counts[gene, ]
  tryCatch({  # a gene on which glm.nb warns has no trustworthy reference
    full <- MASS::glm.nb(count ~ 0 + design + offset(log_size), control = control)
    reduced <- MASS::glm.nb(count ~ 0 + design[, -3] + offset(log_size), control = control)
    statistic <- full$twologlik - reduced$twologlik
    data.frame(gene, estimate = coef(full)[[3]], std_error = sqrt(vcov(full)[3, 3]),
               theta = full$theta, log_lik = full$twologlik / 2, statistic,
               p_value = pchisq(statistic, 1, lower.tail = FALSE))
  }, warning = function(w) NULL, error = function(e) NULL)
}))

used <- c("base", "limma", "edgeR", "MASS", "car", "broom", "qvalue", "statmod")
save_table("versions", data.frame(package = used, version = sapply(used, packageDescription, fields = "Version")))
