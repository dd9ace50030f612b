"""Steps before and beside a model, which give back the rows of the data."""
