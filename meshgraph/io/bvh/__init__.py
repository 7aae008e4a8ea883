"""Biovision hierarchy (BVH) animations."""

from meshgraph.io.bvh.animation import Animation
from meshgraph.io.bvh.hierarchy import MAX_JOINTS
from meshgraph.io.bvh.reader import MAX_ROTATIONS, read_bvh
from meshgraph.io.bvh.writer import write_bvh

__all__ = ["MAX_JOINTS", "MAX_ROTATIONS", "Animation", "read_bvh", "write_bvh"]
