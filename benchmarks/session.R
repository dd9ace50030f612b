# The other end of rscript.py. Each line of input names a folder with a script and its inputs.

need <- function(package) {
  if (!suppressMessages(require(package, character.only = TRUE, quietly = TRUE))) {
    stop(errorCondition(package, class = "no_package"))
  }
}

# Seconds, by the rule of best() in speed/measures.py.
best <- function(work) {
  once <- function() {
    start <- Sys.time()
    capture.output(invisible(suppressMessages(suppressWarnings(work()))))
    as.numeric(Sys.time() - start, units = "secs")
  }
  times <- once()
  while (length(times) < 9 && sum(times) < (if (length(times) == 1) 1 else 0.2)) {
    times <- c(times, once())
  }
  min(times)
}

read_input <- function(path) {
  if (endsWith(path, ".csv")) return(read.csv(path, check.names = FALSE))
  numbers <- readBin(path, "double", file.size(path) / 8)
  matrix(numbers[-(1:2)], numbers[1], numbers[2])
}

run <- function(folder) {
  scope <- new.env()
  for (path in list.files(file.path(folder, "inputs"), full.names = TRUE)) {
    scope[[tools::file_path_sans_ext(basename(path))]] <- read_input(path)
  }
  capture.output(source(file.path(folder, "script.R"), scope), file = file.path(folder, "printed"))
  "done"
}

requests <- file("stdin", "r")
while (length(folder <- readLines(requests, 1))) {
  answer <- tryCatch(
    run(folder),
    no_package = function(error) paste("no", conditionMessage(error)),
    error = function(error) paste("error:", gsub("\n", " ", conditionMessage(error)))
  )
  cat(answer, "\n", sep = "")
  flush(stdout())
}
