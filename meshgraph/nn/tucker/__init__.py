"""Convolutions in Tucker form, and turning a network's into them."""
