"""Training and evaluation, on Lightning and Hydra. ``metrics`` needs neither."""
