"""The cases of `just bench`. Each module here has a list `CASES`, and is found by being here."""
