"""Samples for training and evaluation."""

from meshgraph.datasets.bodies import MixedBodies
from meshgraph.datasets.body_poses import BodyPoses
from meshgraph.datasets.coco import read_coco
from meshgraph.datasets.coco_bodies import CocoBodies
from meshgraph.datasets.cutouts import Cutouts
from meshgraph.datasets.h36m import load_h36m
from meshgraph.datasets.metro import MetroBodies
from meshgraph.datasets.mocap import MocapPoses
from meshgraph.datasets.mpi_inf_3dhp import load_mpi_inf_3dhp
from meshgraph.datasets.people import CocoPeople
from meshgraph.datasets.person_crops import PersonCrops
from meshgraph.datasets.pw3d import Pw3dBodies
from meshgraph.datasets.recorded import Poses, RecordedPoses
from meshgraph.datasets.spin import SpinBodies
from meshgraph.datasets.synthetic import SyntheticBodies

__all__ = [
    "BodyPoses",
    "CocoBodies",
    "CocoPeople",
    "Cutouts",
    "MetroBodies",
    "MixedBodies",
    "MocapPoses",
    "PersonCrops",
    "Poses",
    "Pw3dBodies",
    "RecordedPoses",
    "SpinBodies",
    "SyntheticBodies",
    "load_h36m",
    "load_mpi_inf_3dhp",
    "read_coco",
]
