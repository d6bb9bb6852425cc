"""The Q network: Q(s, i) = Q(s, no click) + reward(s, i) + later(s, i)."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tillwise.models.slate_policy.agent.view import View


class Values(NamedTuple):
    no_click: Tensor  # by consumer
    reward: Tensor  # by item: what a click earns at once
    later: Tensor  # by item: what a click adds to the rest of the visit


class QNetwork(nn.Module):
    """Items differ by a hundredth of the no-click value, so they have layers of their own."""

    def __init__(self, state_size: int, topics: int, width: int, most_patience: float) -> None:
        super().__init__()
        self.most_patience = most_patience
        self.no_click = nn.Sequential(nn.Linear(state_size, width), _head(width))
        self.state = nn.Linear(state_size, width)
        self.item = nn.Linear(4, width, bias=False)
        # The last row is for topics unknown in training, and stays zero.
        self.topic = nn.Embedding.from_pretrained(torch.zeros(topics + 1, width), freeze=False)
        self.click = _head(width)

    def forward(self, view: View) -> Values:
        state = self.tensor(view.state)
        items = self.tensor(np.stack([view.interest, view.price, view.quality, view.cart], axis=-1))
        hidden = self.item(items * 2 - 1)
        hidden += self.topic(torch.from_numpy(view.topic))
        hidden += self.state(state)[:, None]
        # A visit's worth is nearly in proportion to the patience left, so learn the rate.
        rate, offset = self.no_click(state).unbind(-1)
        return Values(rate * state[:, 0] * self.most_patience + offset, *self.click(hidden).unbind(-1))

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=self.item.weight.dtype)


def _head(width: int) -> nn.Sequential:
    last = nn.Linear(width, 2)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.ReLU(), nn.Linear(width, width), nn.ReLU(inplace=True), last)
