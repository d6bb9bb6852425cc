"""Graph convolutions that mix every time step at once."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu


def propagate(adjacency: Tensor, x: Tensor) -> Tensor:
    """One sparse product for all steps: x has the nodes on its first axis."""
    return torch.sparse.mm(adjacency, x.flatten(1)).reshape(x.shape)


class Gcn(nn.Module):
    """Â X W."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)

    def forward(self, x: Tensor, adjacency: Tensor, present: Tensor) -> Tensor:
        return self.linear(propagate(adjacency, x))


class Sage(nn.Module):
    """W [x, the mean of the neighbours' x]."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * inputs, outputs)

    def forward(self, x: Tensor, adjacency: Tensor, present: Tensor) -> Tensor:
        links = adjacency.bool().float()
        neighbours = (propagate(links, present) - present).clamp(min=1)
        return self.linear(torch.cat([x, (propagate(links, x) - x) / neighbours], -1))


class Gat(nn.Module):
    """Σ α W x over a store and its neighbours, where α = softmax(LeakyReLU(a · [W xᵢ, W xⱼ]))."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.attention = nn.Linear(outputs, 2, bias=False)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor, adjacency: Tensor, present: Tensor) -> Tensor:
        from torch_geometric.utils import scatter, softmax  # slow to import, and only this layer needs it

        (node, other), x = adjacency.indices(), self.linear(x)
        own, theirs = self.attention(x).split(1, -1)
        score = leaky_relu(own.index_select(0, node) + theirs.index_select(0, other), 0.2)
        share = softmax(score - 1e4 * (1 - present[other]), node, num_nodes=len(x))
        return scatter(share * x.index_select(0, other), node, dim_size=len(x)) + self.bias


CONVOLUTIONS = {"gcn": Gcn, "gat": Gat, "sage": Sage}
