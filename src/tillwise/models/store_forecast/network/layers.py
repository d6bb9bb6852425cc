"""The layers of the GCN-LSTM. Equations and sections are those of the paper that `gcn_lstm` cites."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, leaky_relu

from tillwise.models.store_forecast.network.windows import propagate
from tillwise.models.store_forecast.settings import ForecastSettings

EMBEDDING = 8


class GcnConv(nn.Module):
    """Graph convolution: Â X W."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)

    def forward(self, x: Tensor, adjacency: Tensor, present: Tensor) -> Tensor:
        return self.linear(propagate(adjacency, x))  # (4), before its ReLU


class SageConv(nn.Module):
    """GraphSAGE (section 2.5.3), with no sampling: W [x, the mean of the neighbours' x]."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * inputs, outputs)

    def forward(self, x: Tensor, adjacency: Tensor, present: Tensor) -> Tensor:
        links = adjacency.bool().float()
        neighbours = (propagate(links, present) - present).clamp(min=1)
        return self.linear(torch.cat([x, (propagate(links, x) - x) / neighbours], -1))


class GatConv(nn.Module):
    """Graph attention: Σ α W x over a store and its neighbours, α = softmax(LeakyReLU(a · [W xᵢ, W xⱼ]))."""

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
        share = softmax(score - 1e4 * (1 - present[other]), node, num_nodes=len(x))  # (5)
        return scatter(share * x.index_select(0, other), node, dim_size=len(x)) + self.bias


CONVOLUTIONS = {"gcn": GcnConv, "gat": GatConv, "sage": SageConv}


class GraphEncoder(nn.ModuleList):
    """g(A, X): L graph convolutions, each with a ReLU. A series that has not begun passes nothing on."""

    def __init__(self, inputs: int, outputs: int, settings: ForecastSettings) -> None:
        kind = CONVOLUTIONS[settings.conv]
        super().__init__(kind(outputs if layer else inputs, outputs) for layer in range(settings.layers))

    def forward(self, x: Tensor, adjacency: Tensor, present: Tensor) -> Tensor:
        for convolution in self:  # algorithm 1, for all steps at once
            x = convolution(x, adjacency, present).relu() * present
        return x


class Dense(nn.Linear):
    """A linear layer that takes its features on the first axis."""

    def forward(self, x: Tensor) -> Tensor:
        flat = x.flatten(1)
        out = self.weight @ flat if self.bias is None else self.bias[:, None].addmm(self.weight, flat)
        return out.unflatten(1, x.shape[1:])


class Embeddings(nn.Module):
    """Embeddings of several categories, stacked. They start at zero, which is what unseen codes keep."""

    def __init__(self, counts: list[int], dropout: float = 0.0) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(sum(counts), EMBEDDING))
        self.offsets: Tensor
        self.register_buffer("offsets", torch.tensor([0, *counts]).cumsum(0)[:-1], persistent=False)
        self.width, self.dropout = EMBEDDING * len(counts), dropout

    def append_to(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """Stack the embeddings of `codes` after the features `numbers`, on the first axis."""
        if not self.width:
            return numbers
        vectors = embedding(codes.movedim(0, -1) + self.offsets, self.table)
        if self.training and self.dropout:  # teaches the network what to do with an unseen code
            vectors = vectors * (torch.rand_like(vectors[..., :1]) > self.dropout)
        return torch.cat([numbers, vectors.flatten(-2).movedim(-1, 0)])
