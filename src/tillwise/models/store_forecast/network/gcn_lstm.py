"""The GCN-LSTM: graph convolutions mix each step among stores, an LSTM reads the steps, and a head forecasts.

    H⁽ˡ⁺¹⁾ = ReLU(Â H⁽ˡ⁾ W⁽ˡ⁾),   Â = D̃^-1/2 (A + I) D̃^-1/2,   H⁽⁰⁾ = Xₜ      equation (4)
    g(A, Xₜ) = H⁽ᴸ⁾                                                         algorithm 1
    hₜ = LSTM(hₜ₋₁, g(A, Xₜ))                                               section 3.4

`PaperGcnLstm` forecasts from hₜ alone. The default, `GcnLstm`, departs from it in two lines:

    hₜ = LSTM(hₜ₋₁, [Xₜ, g(A, Xₜ)])
    forecast = level × lift × season × exp(head(hₜ, the longer past, the plan, the store, the product))

Wei, Liu, Zhang, Liu and Li (2023), "Prediction of Commodity Sales Based on Spatiotemporal Graph Neural
Network", 计算机系统应用 32(4), 52–65. The numbers of equations and sections are that paper's.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn, tensordot
from torch.nn.functional import softplus

from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.network.layers import Dense, Embeddings, GraphEncoder
from tillwise.models.store_forecast.network.windows import Batch
from tillwise.models.store_forecast.settings import ForecastSettings
from tillwise.preprocessing.attributes import FIRST_LEVEL

LABEL_DROPOUT = 0.2
MAX_LOG_RATIO = 8.0
GATE_SCALE = 0.5
SIZE_CLASSES = 32  # each a doubling of expected units, from 2^-8 up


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
    gated: int = 0  # the first features of `ahead`, whose slopes depend on the series' past

    @classmethod
    def of(cls, batch: Batch, encoding: Encoding) -> Self:
        steps, summary, ahead, numbers, attributes = (
            len(x) for x in (batch.steps, batch.summary, batch.ahead, batch.step_numbers, batch.attributes)
        )
        labels = [FIRST_LEVEL + len(category.levels) for category in encoding.covariates.categories]
        fixed = [*encoding.store_encoder.categories.values(), *encoding.catalog.encoder.categories.values()]
        identity = [FIRST_LEVEL + len(levels) for levels in (encoding.products, *fixed)]
        return cls(steps, summary, ahead, numbers, attributes, identity, labels, batch.echoes)


class Network(nn.Module, ABC):
    """A network from a batch to its forecast in units: [horizon, origin, node]."""

    mixer: GraphEncoder
    lstm: nn.LSTM

    def __init__(self, widths: Widths) -> None:
        super().__init__()
        self.widths = widths
        self.identity, self.labels = Embeddings(widths.identity, LABEL_DROPOUT), Embeddings(widths.labels)

    def states(self, steps: Tensor, batch: Batch) -> Tensor:
        """Give the LSTM's state at each origin: from [feature, step, node] to [hidden, origin, node]."""
        x, present = (steps * batch.present).transpose(0, 2).contiguous(), batch.present.T[..., None]
        return self.encode(x, batch.adjacency, present)[-len(batch.has_history) :].movedim(-1, 0)

    @abstractmethod
    def encode(self, x: Tensor, adjacency: Tensor, present: Tensor) -> Tensor:
        """Give the LSTM's state after each step: from [node, step, feature] to [step, node, hidden]."""

    @abstractmethod
    def loss(self, forecast: Tensor, units: Tensor, weight: Tensor, expected: Tensor) -> Tensor:
        """Give what training minimises, for each forecast."""


class PaperGcnLstm(Network):
    """The literal model: the LSTM sees only graph-mixed log1p inputs, and the head gives log1p of units."""

    def __init__(self, widths: Widths, settings: ForecastSettings) -> None:
        super().__init__(widths)
        inputs = 1 + widths.numbers + self.labels.width + widths.attributes + self.identity.width
        self.mixer = GraphEncoder(inputs, settings.hidden, settings)
        self.lstm = nn.LSTM(settings.hidden, settings.hidden)
        self.head = Dense(settings.hidden, settings.horizon)

    def forward(self, batch: Batch) -> Tensor:
        store = self.identity.append_to(batch.attributes, batch.identity)[:, None]
        numbers = [batch.units.log1p()[None], batch.step_numbers, store.expand(-1, *batch.units.shape)]
        states = self.states(self.labels.append_to(torch.cat(numbers), batch.step_labels), batch)
        return softplus(self.head(states)).expm1()

    def encode(self, x: Tensor, adjacency: Tensor, present: Tensor) -> Tensor:
        return self.lstm(self.mixer(x, adjacency, present).transpose(0, 1))[0]  # section 3.4

    def loss(self, forecast: Tensor, units: Tensor, weight: Tensor, expected: Tensor) -> Tensor:
        return (forecast.log1p() - units.clamp(min=0).log1p()) ** 2


class GcnLstm(Network):
    """The default: it forecasts a multiple of each series' level, from its own and its neighbours' past."""

    def __init__(self, widths: Widths, settings: ForecastSettings) -> None:
        super().__init__(widths)
        own, mixed = widths.steps + self.labels.width, settings.hidden // 2
        past, ahead = settings.hidden + widths.summary, widths.ahead + self.labels.width
        # The head works once for each horizon, so it is the narrowest part.
        context, head = 2 * settings.hidden, 2 * settings.hidden // 3
        self.mixer = GraphEncoder(own, mixed, settings)
        self.lstm = nn.LSTM(own + mixed, settings.hidden)
        self.from_store = Dense(widths.attributes + self.identity.width, context)
        self.from_past = Dense(past, context, bias=False)
        self.from_context = Dense(context, head)
        self.from_ahead = Dense(ahead + widths.numbers, head, bias=False)
        # An input that training never had, such as last year's sales, must stay idle when it appears.
        nn.init.zeros_(self.from_ahead.weight)
        self.dropout, self.absolute_share = settings.dropout, settings.absolute_share
        # All zero, so that training starts from the running mean and the batch's prior.
        self.head_slopes, self.past_slopes, self.ahead_slopes = (
            nn.Parameter(torch.zeros(width)) for width in (head, past, ahead)
        )
        self.response = nn.Parameter(torch.zeros(widths.numbers))
        self.product_response = nn.Parameter(torch.zeros(widths.identity[0], widths.numbers))
        if widths.gated:
            self.gates = nn.Parameter(torch.zeros(widths.gated, context))

    def forward(self, batch: Batch) -> Tensor:
        states = self.states(self.labels.append_to(batch.steps, batch.step_labels), batch)
        past = torch.cat([states, batch.summary])
        ahead = self.labels.append_to(batch.ahead, batch.ahead_labels)
        store = self.from_store(self.identity.append_to(batch.attributes, batch.identity))
        context = (self.from_past(self._dropout(past)) + store[:, None]).relu_()
        coming = self.from_ahead(torch.cat([self._dropout(ahead), batch.plan]))
        head = (coming + self.from_context(context)[:, None]).relu_()

        # A log-linear path beside the head learns from few promotions, and extends to deeper discounts.
        response = (self.response + self.product_response.index_select(0, batch.identity[0])).T
        linear = tensordot(self.ahead_slopes, ahead, 1) + tensordot(self.past_slopes, past, 1)
        linear = linear + (batch.plan * response[:, None, None]).sum(0)
        if self.widths.gated:  # how far a series' own seasons and slopes are to be trusted
            gates = tensordot(self.gates, context, 1) * GATE_SCALE
            linear = linear + (batch.ahead[: self.widths.gated] * gates[:, None]).sum(0)
        log_ratio = (tensordot(self.head_slopes, head, 1) + linear + batch.prior) * batch.has_history
        return batch.expected * (MAX_LOG_RATIO * (log_ratio / MAX_LOG_RATIO).tanh()).exp()

    def _dropout(self, x: Tensor) -> Tensor:
        """Drop inputs with one draw for each feature and node, far cheaper than one for each value."""
        if not self.training:
            return x
        draws, kept = torch.rand(len(x), *[1] * (x.ndim - 2), x.shape[-1], device=x.device), 1 - self.dropout
        return x * draws.add_(kept).floor_().clamp_(max=1).div_(kept)

    def encode(self, x: Tensor, adjacency: Tensor, present: Tensor) -> Tensor:
        return self.lstm(torch.cat([x, self.mixer(x, adjacency, present)], -1).transpose(0, 1))[0]

    def loss(self, forecast: Tensor, units: Tensor, weight: Tensor, expected: Tensor) -> Tensor:
        absolute = centred_absolute_error(forecast, units, weight, expected)
        return torch.lerp(poisson_deviance(forecast, units), absolute, self.absolute_share)


def make_network(widths: Widths, settings: ForecastSettings) -> Network:
    return (PaperGcnLstm if settings.variant == "paper" else GcnLstm)(widths, settings)


def poisson_deviance(forecast: Tensor, units: Tensor) -> Tensor:
    """Give half the Poisson deviance. The mean minimises it, whatever the shape of the noise."""
    return forecast - units + units * (units.abs().clamp(min=1e-9) / forecast).log()


def centred_absolute_error(forecast: Tensor, units: Tensor, weight: Tensor, expected: Tensor) -> Tensor:
    """Give |error|, with a gradient that cannot raise or lower the total of any size class.

    Plain absolute error pulls towards the median, which lies below the mean, and for slow sellers at zero.
    """
    with torch.no_grad():
        size = (expected.log2() + 8).clamp(0, SIZE_CLASSES - 1).long()
        mass, pull = (
            forecast.new_zeros(SIZE_CLASSES).index_add_(0, size.flatten(), (weight * forecast * x).flatten())
            for x in (1, (forecast - units).sign())
        )
        net_pull = (pull / mass.clamp(min=1e-20))[size]
    return (forecast - units).abs() - net_pull * (forecast - forecast.detach())
