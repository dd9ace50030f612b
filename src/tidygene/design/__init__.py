"""From a formula's terms to design matrices, nested models and contrasts."""
