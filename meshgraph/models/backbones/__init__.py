"""Pretrained image networks, as lists of feature maps."""
