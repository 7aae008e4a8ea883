"""DeFormer, the deformable mesh transformer of Yoshiyasu (CVPR 2023)."""

from meshgraph.models.deformer.front_end import PoseFrontEnd
from meshgraph.models.deformer.model import DeFormer, Meshes

__all__ = ["DeFormer", "Meshes", "PoseFrontEnd"]
