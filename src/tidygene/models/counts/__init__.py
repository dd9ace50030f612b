"""Negative binomial models of counts."""
