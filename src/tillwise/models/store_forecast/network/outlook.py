"""What a series' own past says of the periods ahead: a first guess, and the features that correct it."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from tillwise.models.store_forecast.network.history import Past, soft_log

WEEKDAY_TRUST = 0.8
# How far earlier years count, and in them the same period against those around it. Each runs from a product
# whose series move apart to one whose series move as one, so that its past is free of chance.
YEARLY_TRUST, SAME_PERIOD = (0.3, 0.9), (0.3, 0.9)
OWN_YEARS = 0.7  # the share of a steady series' own years, beside its product's


@dataclass(frozen=True)
class Outlook:
    """Arrays are [horizon, origin, node], after any features."""

    summary: list[Tensor]  # [feature, origin, node]
    seasons: list[Tensor]
    has_history: Tensor  # [origin, node]
    prior: Tensor  # the logarithm of the first guess, over the level
    repeated: Tensor  # how much of that guess is from the same time of earlier years

    @classmethod
    def of(cls, past: Past, mean: Tensor, traits: Tensor, weekday: Tensor) -> Self:
        """Take the `Habits` as they stood at each origin. Only days have a `weekday`."""
        agreement, steadiness = traits[:2]
        has_history = mean.sign()
        reversion = soft_log(mean / past.level[0]) * has_history
        repeat, seen, growth = past.repeat()
        same, around = repeat.unbind(1)
        trust = _between(YEARLY_TRUST, agreement)
        # A day's weekday has an index of its own, which last year's same day would count again.
        own, _, product = around if len(weekday) else around.lerp(same, _between(SAME_PERIOD, agreement))
        yearly = 1 + trust * (product.lerp(own, OWN_YEARS * steadiness) - 1)
        prior = WEEKDAY_TRUST * weekday[:1].sum(0) + yearly.log()
        ahead = torch.arange(1, len(prior) + 1, device=prior.device).log()[:, None, None] / 2
        seasons = [prior[None], weekday, past.cycles(), soft_log(repeat.flatten(0, 1)), seen[0, :1]]
        return cls(
            [reversion[None], traits, growth.log()],
            [*seasons, (reversion * ahead)[None]],
            has_history,
            prior,
            trust * seen[2, 0] * (not len(weekday)),
        )

    @classmethod
    def of_format_1(cls, past: Past) -> Self:
        """Give what versions of format 1 read. They start from the level alone."""
        seasons = [past.cycles(), *past.standing()]
        nothing = torch.zeros_like(seasons[0][0])
        return cls([], seasons, past.support.sign(), nothing, nothing)


def _between(ends: tuple[float, float], share: Tensor) -> Tensor:
    return ends[0] + (ends[1] - ends[0]) * share
