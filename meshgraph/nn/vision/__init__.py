"""Layers that read images or feature maps, one a file."""
