"""What scoring assumes where its tables are silent."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Assumptions:
    interests: list[float]  # by topic, for a session that shows none
    skip_weight: float = 0.05  # how much of a click one skip cancels; a log gives its own odds of a click
    price_bands: tuple[float, ...] = ()  # the prices that divide topics, where bands stand for them
