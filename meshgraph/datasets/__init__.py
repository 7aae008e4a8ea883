"""Samples for training and evaluation."""

from meshgraph.datasets.coco import read_coco
from meshgraph.datasets.h36m import load_h36m
from meshgraph.datasets.mocap import MocapPoses
from meshgraph.datasets.mpi_inf_3dhp import load_mpi_inf_3dhp
from meshgraph.datasets.people import CocoPeople
from meshgraph.datasets.recorded import Poses, RecordedPoses

__all__ = [
    "CocoPeople",
    "MocapPoses",
    "Poses",
    "RecordedPoses",
    "load_h36m",
    "load_mpi_inf_3dhp",
    "read_coco",
]
