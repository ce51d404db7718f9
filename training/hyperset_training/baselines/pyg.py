"""PyTorch Geometric's layers.

Its release 2.8 scripts two pooling classes on import, with a function that torch 2.16 has dropped.
Neither class is used here.
"""

from unittest.mock import patch

import torch

with patch.object(torch.jit, "script", lambda definition: definition, create=True):
    from torch_geometric.nn import GCN, GATConv, GCNConv, HypergraphConv

__all__ = ["GCN", "GATConv", "GCNConv", "HypergraphConv"]
