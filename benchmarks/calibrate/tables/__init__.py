"""One module for each table of `just calibrate`, which finds them by itself.

A module's docstring is the table's title and then its description. ``SPLITS`` is how many random
splits it wants, and ``rows(splits)`` yields a mapping from headings to cells for each row.
"""
