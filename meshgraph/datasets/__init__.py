"""Samples for training and evaluation."""

from meshgraph.datasets.coco import read_coco
from meshgraph.datasets.detection.coco_people import CocoPeople
from meshgraph.datasets.detection.person_crops import PersonCrops
from meshgraph.datasets.lifting.body_poses import BodyPoses
from meshgraph.datasets.lifting.h36m import load_h36m
from meshgraph.datasets.lifting.mocap import MocapPoses
from meshgraph.datasets.lifting.mpi_inf_3dhp import load_mpi_inf_3dhp
from meshgraph.datasets.lifting.recorded import Poses, RecordedPoses
from meshgraph.datasets.recovery.bodies import MixedBodies
from meshgraph.datasets.recovery.coco_bodies import CocoBodies
from meshgraph.datasets.recovery.metro import MetroBodies
from meshgraph.datasets.recovery.pw3d import Pw3dBodies
from meshgraph.datasets.recovery.spin import SpinBodies
from meshgraph.datasets.synthetic.cutouts import Cutouts
from meshgraph.datasets.synthetic.renders import SyntheticBodies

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
