r"""The ways to score an edge :math:`j \to i`, which every attention kernel is specialised on.

With :math:`\sigma` a leaky ReLU, ``factor`` its negative slope or the scale, ``vectors`` :math:`a`,
``bias`` :math:`b` and ``features`` :math:`f`:
"""

DOT = 0
r""":math:`\mathrm{factor} \cdot q_i^\top k_j + b_{ji}`."""

GAT = 1
r""":math:`\sigma(a_0^\top q_i + a_1^\top k_j + b_{ji})`. The keys are the values."""

GAT_V2 = 2
r""":math:`a_0^\top \sigma(q_i + k_j + f_{ji})`. The keys are the values."""
