"""What `hypothesis="mlp"` stands for: an ensemble of networks and its training."""

from minrisk.fitting.recipe.choices import Recipe, blends

__all__ = ["Recipe", "blends"]
