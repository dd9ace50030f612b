"""Error rates and power on real noise: `just calibrate`.

Simulations that obey a model's assumptions flatter it, so each table draws two groups at random
from one real population (splits.py), and counts what a test then calls (rates.py).
"""
