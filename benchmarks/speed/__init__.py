"""`just bench`: time tidygene beside its peers, on shapes drawn from a seed."""
