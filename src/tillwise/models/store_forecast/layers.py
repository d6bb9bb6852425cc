"""The layers of the networks. Apart from the mixer, they take features on the first axis."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from tillwise.models.store_forecast.convolutions import CONVOLUTIONS
from tillwise.models.store_forecast.settings import ForecastSettings

EMBEDDING = 8


class Dense(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        flat = x.flatten(1)
        out = self.weight @ flat if self.bias is None else self.bias[:, None].addmm(self.weight, flat)
        return out.unflatten(1, x.shape[1:])


class Labels(nn.Module):
    """Embeddings of several categories, stacked. They start at zero, which is what unseen codes keep."""

    def __init__(self, counts: list[int], dropout: float = 0.0) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(sum(counts), EMBEDDING))
        self.offsets: Tensor
        self.register_buffer("offsets", torch.tensor([0, *counts]).cumsum(0)[:-1], persistent=False)
        self.width, self.dropout = EMBEDDING * len(counts), dropout

    def after(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """The features `numbers`, and then the embeddings of `codes`."""
        if not self.width:
            return numbers
        vectors = embedding(codes.movedim(0, -1) + self.offsets, self.table)
        if self.training and self.dropout:  # teaches the network what to do with an unseen code
            vectors = vectors * (torch.rand_like(vectors[..., :1]) > self.dropout)
        return torch.cat([numbers, vectors.flatten(-2).movedim(-1, 0)])


class Mixer(nn.ModuleList):
    """L graph convolutions, each followed by a ReLU. A series that has not begun passes nothing on."""

    def __init__(self, inputs: int, outputs: int, settings: ForecastSettings) -> None:
        kind = CONVOLUTIONS[settings.conv]
        super().__init__(kind(outputs if layer else inputs, outputs) for layer in range(settings.layers))

    def forward(self, x: Tensor, adjacency: Tensor, present: Tensor) -> Tensor:
        for convolution in self:
            x = convolution(x, adjacency, present).relu() * present
        return x


def thinned(x: Tensor, share: float) -> Tensor:
    """Dropout with one draw for each feature and node, which costs far less than one for each value."""
    draws = torch.rand(len(x), *[1] * (x.ndim - 2), x.shape[-1], device=x.device)
    return x * draws.add_(1 - share).floor_().clamp_(max=1).div_(1 - share)
