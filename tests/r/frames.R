# Read the frames in the first argument's folder, and write tables to the second's.
folders <- commandArgs(TRUE)

read_long <- function(name) {
  read.csv(file.path(folders[1], paste0(name, ".csv")), colClasses = c(sample = "character"))
}
save_table <- function(name, table) {  # write.csv gives 15 digits
  write.csv(table, file.path(folders[2], paste0(name, ".csv")), row.names = FALSE, na = "")
}
samples_of <- function(long) long[!duplicated(long$sample), ]
matrix_of <- function(long, value) {
  names <- list(unique(long$gene), unique(long$sample))
  matrix(long[[value]], ncol = length(names[[2]]), byrow = TRUE, dimnames = names)
}
long_of <- function(values, name) {
  setNames(as.data.frame(as.table(values)), c("gene", "sample", name))
}
# Every gene informs the prior and the adjustment, but a few are enough to check them.
few <- function(table, rows = 40) table[round(seq(1, nrow(table), length.out = rows)), ]
stack_up <- function(items, f) do.call(rbind, lapply(items, f))
