"""Find the genes of a lazy query in one pass, then read them a part at a time."""
