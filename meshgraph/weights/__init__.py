"""Saves and loads whole models: their weights, with what it takes to build them again."""

from meshgraph.weights.checkpoints import (
    ASSETS,
    MODELS,
    TRAINER_PREFIX,
    describe,
    load_model,
    save_model,
)

__all__ = ["ASSETS", "MODELS", "TRAINER_PREFIX", "describe", "load_model", "save_model"]
