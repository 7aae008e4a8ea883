"""Whole networks. They take and return tensors, and handle no files or pixels."""

from meshgraph.models.backbones.timm_backbone import Backbone
from meshgraph.models.crop_pose import CropPoseNet
from meshgraph.models.deformer import DeFormer, PoseFrontEnd
from meshgraph.models.lifting.lifter import Lifter
from meshgraph.models.lifting.mlp import ResidualMLP
from meshgraph.models.lifting.semgcn import SemGCN
from meshgraph.models.lifting.sgat import SGATNet
from meshgraph.models.pose_machine import PoseMachine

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
