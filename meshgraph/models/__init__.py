"""Whole networks. They take and return tensors, and handle no files or pixels."""

from meshgraph.models.backbone import Backbone
from meshgraph.models.crop_pose import CropPoseNet
from meshgraph.models.deformer import DeFormer, PoseFrontEnd
from meshgraph.models.lifter import Lifter
from meshgraph.models.mlp import ResidualMLP
from meshgraph.models.pose_machine import PoseMachine
from meshgraph.models.semgcn import SemGCN
from meshgraph.models.sgat import SGATNet

__all__ = [
    "Backbone",
    "CropPoseNet",
    "DeFormer",
    "Lifter",
    "PoseFrontEnd",
    "PoseMachine",
    "ResidualMLP",
    "SGATNet",
    "SemGCN",
]
