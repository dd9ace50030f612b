# Writes the tables for vst, normalize, pca and hidden_factors, from DESeq2 1.38, limma 3.54 and
# sva 3.46. Run it through `cd tests && python -m r.quality_control`.
suppressMessages({library(DESeq2); library(limma); library(sva)})
source(file.path(commandArgs(TRUE)[2], "frames.R"))

stabilized <- function(long, model) {
  sheet <- type.convert(samples_of(long), as.is = FALSE)
  counts <- matrix_of(long, "count"); rownames(sheet) <- colnames(counts)
  suppressMessages(vst(DESeqDataSetFromMatrix(counts, sheet, as.formula(model)), blind = FALSE))
}
long <- read_long("counts")
save_table("vst", stack_up(c("~ 1", "~ library_type + condition"), function(model) {
  data.frame(model, long_of(round(few(assay(stabilized(long, model)), 20), 4), "vst"))
}))

cases <- list(c("airway", "~ 1"), c("airway", "~ donor + dex"), c("mammary", "~ 1"))
save_table("vst_shares", stack_up(cases, function(case) {
  drawn <- plotPCA(stabilized(read_long(case[1]), case[2]), "sample", returnData = TRUE)
  shares <- attr(drawn, "percentVar")
  data.frame(term = case[1], model = case[2], PC1_share = shares[1], PC2_share = shares[2])
}))

y <- matrix_of(read_long("intensities"), "expression")
save_table("quantiles", long_of(few(normalizeQuantiles(y), 25), "normalized"))

long <- read_long("arrays"); y <- matrix_of(long, "expression")
fit <- prcomp(t(y[order(-rowVars(y))[1:100], ]))
save_table("pca", data.frame(sample = colnames(y), abs(fit$x[, 1:3]),
                             PC1_share = fit$sdev[1]^2 / sum(fit$sdev^2)))

surrogates <- function(long, value, model) {
  design <- model.matrix(model, samples_of(long)); set.seed(1)
  capture.output(found <- sva(matrix_of(long, value), design, design[, 1, drop = FALSE])$sv)
  found
}
found <- surrogates(long, "expression", ~ lineage)
save_table("sva", data.frame(sample = colnames(y), sv = round(found, 4)))

# How much of the variance of the batches' indicators the surrogates explain.
long <- read_long("bottomly"); found <- surrogates(long, "log_cpm", ~ strain)
batches <- scale(model.matrix(~ 0 + factor(experiment), samples_of(long)), scale = FALSE)
save_table("sva_bottomly", data.frame(
  factors = ncol(found), r_squared = 1 - sum(resid(lm(batches ~ found))^2) / sum(batches^2)
))
