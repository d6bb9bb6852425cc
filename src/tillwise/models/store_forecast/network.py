"""The GCN-LSTM: graph convolutions mix each step, an LSTM reads the steps, and a head forecasts."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding, softplus

from tillwise.features.attributes import FIRST_LEVEL
from tillwise.models.store_forecast.convolutions import CONVOLUTIONS
from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.losses import centred_absolute_error, deviance, squared_log_error
from tillwise.models.store_forecast.settings import ForecastSettings
from tillwise.models.store_forecast.windows import Batch

EMBEDDING = 8
LABEL_DROPOUT = 0.2
MOST_LOG_RATIO = 8.0


@dataclass(frozen=True)
class Widths:
    """The number of features in each part of a batch, and of codes in each embedding table."""

    steps: int
    summary: int
    ahead: int
    numbers: int
    attributes: int
    identity: list[int]
    labels: list[int]

    @classmethod
    def of(cls, batch: Batch, encoding: Encoding) -> Self:
        steps, summary, ahead, numbers, attributes = (
            x.shape[-1]
            for x in (batch.steps, batch.summary, batch.ahead, batch.step_numbers, batch.attributes)
        )
        labels = [FIRST_LEVEL + len(category.levels) for category in encoding.drivers.categories]
        return cls(steps, summary, ahead, numbers, attributes, encoding.label_counts, labels)


class Labels(nn.Module):
    """Embeddings of several categories, side by side. They start at zero, which is what unseen codes keep."""

    def __init__(self, counts: list[int], dropout: float = 0.0) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(sum(counts), EMBEDDING))
        self.offsets: Tensor
        self.register_buffer("offsets", torch.tensor([0, *counts]).cumsum(0)[:-1], persistent=False)
        self.width, self.dropout = EMBEDDING * len(counts), dropout

    def forward(self, codes: Tensor) -> Tensor:
        vectors = embedding(codes + self.offsets, self.table)
        if self.training and self.dropout:  # teaches the network what to do with an unseen code
            vectors = vectors * (torch.rand_like(vectors[..., :1]) > self.dropout)
        return vectors.flatten(-2)


class Mixer(nn.ModuleList):
    """L graph convolutions, each followed by a ReLU. A series that has not begun passes nothing on."""

    def __init__(self, inputs: int, outputs: int, settings: ForecastSettings) -> None:
        kind = CONVOLUTIONS[settings.conv]
        super().__init__(kind(outputs if layer else inputs, outputs) for layer in range(settings.layers))

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        for convolution in self:
            x = convolution(x, batch.adjacency, batch.present).relu() * batch.present
        return x


class GcnLstm(nn.Module):
    """Forecasts a multiple of each series' level, and reads its own history beside its neighbours'."""

    def __init__(self, widths: Widths, settings: ForecastSettings) -> None:
        super().__init__()
        self.widths = widths
        self.identity, self.labels = Labels(widths.identity, LABEL_DROPOUT), Labels(widths.labels)
        own, mixed, head = widths.steps + self.labels.width, settings.hidden // 2, 2 * settings.hidden
        ahead = widths.ahead + self.labels.width
        self.mixer = Mixer(own, mixed, settings)
        self.lstm = nn.LSTM(own + mixed, settings.hidden, batch_first=True)
        past = settings.hidden + widths.summary
        self.from_store = nn.Linear(widths.attributes + self.identity.width, head)
        self.from_past = nn.Linear(past, head, bias=False)
        self.from_ahead = nn.Linear(ahead + widths.numbers, head, bias=False)
        self.head = nn.Sequential(
            nn.ReLU(inplace=True), nn.Linear(head, settings.hidden), nn.ReLU(inplace=True)
        )
        # An input that training never had, such as last year's sales, must stay idle when it appears.
        nn.init.zeros_(self.from_ahead.weight)
        self.dropout, self.absolute_share = settings.dropout, settings.absolute_share
        # All zero, so that training starts from the running mean.
        self.hidden_slopes, self.past_slopes, self.ahead_slopes = (
            nn.Parameter(torch.zeros(width)) for width in (settings.hidden, past, ahead)
        )
        self.response = nn.Parameter(torch.zeros(widths.numbers))
        self.product_response = nn.Parameter(torch.zeros(widths.identity[0], widths.numbers))

    def forward(self, batch: Batch) -> Tensor:
        """The forecast in units: [node, origin, horizon]."""
        own = torch.cat([batch.steps, self.labels(batch.step_labels)], -1) * batch.present
        past = torch.cat([self.read(own, batch)[:, -batch.expected.shape[1] :], batch.summary], -1)
        ahead = torch.cat([batch.ahead, self.labels(batch.ahead_labels)], -1)
        store = self.from_store(torch.cat([batch.attributes, self.identity(batch.identity)], -1))
        context = self.from_past(self._thinned(past)) + store[:, None]
        hidden = self.head(
            self.from_ahead(torch.cat([self._thinned(ahead), batch.plan], -1)) + context[:, :, None]
        )

        # A log-linear path beside the head learns from few promotions, and extends to deeper discounts.
        response = self.response + self.product_response.index_select(0, batch.identity[:, 0])
        linear = ahead @ self.ahead_slopes + (past @ self.past_slopes)[..., None]
        linear = linear + (batch.plan * response[:, None, None]).sum(-1)
        log_ratio = (hidden @ self.hidden_slopes + linear) * batch.has_history
        return batch.expected * (MOST_LOG_RATIO * (log_ratio / MOST_LOG_RATIO).tanh()).exp()

    def _thinned(self, x: Tensor) -> Tensor:
        """Dropout with one draw for each node and feature, which costs far less than one for each value."""
        return x * dropout(x.new_ones(len(x), *[1] * (x.ndim - 2), x.shape[-1]), self.dropout, self.training)

    def read(self, own: Tensor, batch: Batch) -> Tensor:
        """The LSTM's state after each step."""
        return self.lstm(torch.cat([own, self.mixer(own, batch)], -1))[0]

    def loss(self, forecast: Tensor, units: Tensor, weight: Tensor, expected: Tensor) -> Tensor:
        absolute = centred_absolute_error(forecast, units, weight, expected)
        return torch.lerp(deviance(forecast, units), absolute, self.absolute_share)


class PaperGcnLstm(nn.Module):
    """The literal model: the LSTM sees only graph-mixed log1p inputs, and the head gives log1p of units."""

    def __init__(self, widths: Widths, settings: ForecastSettings) -> None:
        super().__init__()
        self.widths = widths
        self.identity, self.labels = Labels(widths.identity, LABEL_DROPOUT), Labels(widths.labels)
        inputs = 1 + widths.numbers + self.labels.width + widths.attributes + self.identity.width
        self.mixer = Mixer(inputs, settings.hidden, settings)
        self.lstm = nn.LSTM(settings.hidden, settings.hidden, batch_first=True)
        self.head = nn.Linear(settings.hidden, settings.horizon)

    def forward(self, batch: Batch) -> Tensor:
        store = torch.cat([batch.attributes, self.identity(batch.identity)], -1)[:, None]
        steps = [batch.units.log1p(), batch.step_numbers, self.labels(batch.step_labels)]
        x = torch.cat([*steps, store.expand(-1, batch.units.shape[1], -1)], -1) * batch.present
        states = self.lstm(self.mixer(x, batch))[0][:, -batch.expected.shape[1] :]
        return softplus(self.head(states)).expm1()

    def loss(self, forecast: Tensor, units: Tensor, weight: Tensor, expected: Tensor) -> Tensor:
        return squared_log_error(forecast, units)


Network = GcnLstm | PaperGcnLstm


def make_network(widths: Widths, settings: ForecastSettings) -> Network:
    return (PaperGcnLstm if settings.variant == "paper" else GcnLstm)(widths, settings)
