"""DeFormer, the deformable mesh transformer of Yoshiyasu (CVPR 2023).

In shapes, ``B`` is the batch, ``D`` the decoder's width and ``N`` the vertices of the whole body.
The ``Q = J + n`` queries, or nodes, are the body's ``J`` joints and then the ``n`` vertices of a
coarse mesh.
"""

from meshgraph.models.deformer.front_end import PoseFrontEnd
from meshgraph.models.deformer.model import DeFormer
from meshgraph.models.deformer.results import Meshes

__all__ = ["DeFormer", "Meshes", "PoseFrontEnd"]
