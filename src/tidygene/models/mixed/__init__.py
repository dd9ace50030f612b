"""Linear mixed models: random terms, with variances that are each gene's own."""
