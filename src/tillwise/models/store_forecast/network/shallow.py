"""The shallow network, the baseline of the paper that `gcn_lstm` cites. Equations and sections are its."""

import numpy as np
import torch
from torch import Tensor, nn

from tillwise.models.networks import seeded
from tillwise.models.store_forecast.network.windows import Batch, Windows
from tillwise.models.store_forecast.settings import ForecastSettings

BATCH = 64
DROPOUT = 0.1
STEPS = 8  # given more, it forecasts lower still and its error grows
MOST_WINDOWS = 100_000


class ShallowNetwork(nn.Module):
    """The paper's baseline (section 4.3), with no graph and no recurrence."""

    def __init__(self, numbers: int, categories: int, horizon: int) -> None:
        super().__init__()
        self.widths = [numbers, categories]
        self.categories = nn.Sequential(
            nn.Linear(categories, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 8)
        )
        self.output = nn.Linear(64, horizon)
        self.joined = nn.Sequential(
            nn.Linear(numbers + 8, 128),
            nn.ReLU(),
            nn.Dropout(DROPOUT),
            nn.BatchNorm1d(128),
            nn.Linear(128, 64),
            nn.Dropout(DROPOUT),
            self.output,
        )
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.kaiming_normal_(layer.weight)

    def log_units(self, numbers: Tensor, codes: Tensor) -> Tensor:
        return self.joined(torch.cat([numbers, self.categories(codes)], -1))  # (7)

    def forward(self, batch: Batch) -> Tensor:
        return self.log_units(*_inputs(batch)).clamp(0, 30).expm1().T[:, None]


def train_shallow(windows: Windows, settings: ForecastSettings) -> ShallowNetwork:
    """Train on every column: squared error on log1p of units, with Adam at 1e-4."""
    columns, held = range(windows.panel.length), int((~np.isnan(windows.panel.units)).sum())
    count = np.clip(held, BATCH, min(MOST_WINDOWS, 4 * MOST_WINDOWS // settings.horizon))
    with seeded(settings.seed, windows.device) as rng:
        rows = []
        for spans in windows.sampler.sample(columns, np.ones(len(windows.panel.keys)), count, 1, 4096, rng):
            units, weight = (x[:, 0].T for x in windows.outcomes(spans, columns))
            rows.append((*_inputs(windows.batch(spans)), units.clamp(min=0).log1p(), weight))
        numbers, codes, target, weight = map(torch.cat, zip(*rows, strict=True))
        network = ShallowNetwork(numbers.shape[1], codes.shape[1], settings.horizon).to(windows.device)
        # Otherwise, at this learning rate, most steps go on finding the mean and losing the initial noise.
        with torch.no_grad():
            network.output.weight.mul_(0.1)
            network.output.bias.fill_((target * weight).sum() / weight.sum().clamp(min=1e-9))
        optimiser = torch.optim.Adam(network.parameters(), 1e-4, fused=True)
        steps = settings.epochs * int(np.clip(held // 256, 125, 500))
        for batch in torch.randint(len(target), (steps, BATCH)).to(windows.device):
            error = network.log_units(numbers[batch], codes[batch]) - target[batch]
            optimiser.zero_grad()
            (weight[batch] * error**2).mean().backward()  # (8)
            optimiser.step()
    return network.eval()


def _inputs(batch: Batch) -> tuple[Tensor, Tensor]:
    """Give the numbers and the label codes of a batch with one origin."""
    units, covariates = batch.units[-STEPS:].log1p(), batch.step_numbers[:, -STEPS:]
    numbers = _by_node(units, covariates, batch.plan, batch.attributes)
    return numbers, _by_node(batch.identity, batch.ahead_labels).float()


def _by_node(*parts: Tensor) -> Tensor:
    return torch.cat([part.flatten(0, -2) for part in parts]).T
