"""A fit and its verbs, the protocol that a model family implements, and their tables."""
