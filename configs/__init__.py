"""Hydra configs for ``meshgraph train`` and ``meshgraph evaluate``."""
