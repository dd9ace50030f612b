"""One folder for each model family, and the steps that all families start with."""
