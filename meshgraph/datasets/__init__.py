"""Samples for training and evaluation."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from meshgraph.datasets.coco import read_coco
from meshgraph.datasets.detection.coco_people import CocoPeople
from meshgraph.datasets.detection.person_crops import PersonCrops
from meshgraph.datasets.lifting.body_poses import BodyPoses
from meshgraph.datasets.lifting.h36m import load_h36m
from meshgraph.datasets.lifting.mocap import MocapPoses
from meshgraph.datasets.lifting.mpi_inf_3dhp import load_mpi_inf_3dhp
from meshgraph.datasets.lifting.recorded import Poses, RecordedPoses
from meshgraph.datasets.protocols import BodySource, EvaluationData, OnDevice, TrainingData
from meshgraph.datasets.recovery.bodies import MixedBodies
from meshgraph.datasets.recovery.coco_bodies import CocoBodies
from meshgraph.datasets.recovery.metro import MetroBodies
from meshgraph.datasets.recovery.pw3d import Pw3dBodies
from meshgraph.datasets.recovery.samples import Sample
from meshgraph.datasets.recovery.spin import SpinBodies
from meshgraph.datasets.synthetic.cutouts import Cutouts
from meshgraph.datasets.synthetic.renders import SyntheticBodies

__all__ = [
    "BodyPoses",
    "BodySource",
    "CocoBodies",
    "CocoPeople",
    "Cutouts",
    "EvaluationData",
    "MetroBodies",
    "MixedBodies",
    "MocapPoses",
    "OnDevice",
    "PersonCrops",
    "Poses",
    "Pw3dBodies",
    "RecordedPoses",
    "Sample",
    "SpinBodies",
    "SyntheticBodies",
    "TrainingData",
    "load_h36m",
    "load_mpi_inf_3dhp",
    "read_coco",
]

if TYPE_CHECKING:
    # mypy checks each dataset that is listed here against its protocol.
    # It would let a wrong class in a list[type[...]] pass, hence Callable.
    from meshgraph.datasets.cached import CachedFeatures

    _TRAINING_DATA: list[Callable[..., TrainingData]] = [
        BodyPoses,
        CachedFeatures,
        CocoPeople,
        MixedBodies,
        MocapPoses,
        PersonCrops,
        RecordedPoses,
    ]
    _EVALUATION_DATA: list[Callable[..., EvaluationData]] = [
        CocoPeople,
        MixedBodies,
        MocapPoses,
        PersonCrops,
        RecordedPoses,
    ]
    _ON_DEVICE: list[Callable[..., OnDevice]] = [PersonCrops]
    _BODY_SOURCES: list[Callable[..., BodySource]] = [
        CocoBodies,
        MetroBodies,
        Pw3dBodies,
        SpinBodies,
        SyntheticBodies,
    ]
