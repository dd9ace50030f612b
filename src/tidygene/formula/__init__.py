"""From the text of a formula to its terms, and the values of their names and calls."""
