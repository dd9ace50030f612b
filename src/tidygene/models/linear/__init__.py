"""Linear models: lm and voom, with blocks and sample weights."""
