"""Run a kernel over every gene: in batches, on threads, and on executors."""
