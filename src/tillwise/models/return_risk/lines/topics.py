"""The features of a line, grouped into the topics that its reasons speak of."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Topic:
    """The first feature chooses which of the three facts is stated."""

    features: dict[str, np.ndarray]
    low: str
    high: str
    blank: str = ""
    divide: float | None = None  # between low and high; by default the mean in training
    rising: bool = False  # more of these features can only mean more risk


def reasons(
    topics: list[Topic], effects: np.ndarray, means: dict[str, float], count: int
) -> tuple[list[str], np.ndarray]:
    """All the phrases, and for each line the places among them of its `count` largest effects, or -1."""
    phrases = [
        f"{fact} ({direction} the risk)"
        for topic in topics
        for fact in (topic.low, topic.high, topic.blank)
        for direction in ("lowers", "raises")
    ]
    facts = np.empty(effects.shape[::-1], np.int8)
    for place, topic in enumerate(topics):
        name, values = next(iter(topic.features.items()))
        divide = means.get(name, 0.0) if topic.divide is None else topic.divide
        facts[place] = np.where(np.isnan(values), 2, values > divide)

    sizes, line = np.abs(effects), np.arange(len(effects))
    # A topic that has nothing to say of a blank is passed over.
    sizes[(facts.T == 2) & [not topic.blank for topic in topics]] = 0
    chosen = np.empty((count, len(effects)), np.int64)
    for rank in range(count):
        largest = sizes.argmax(axis=1)
        phrase = 6 * largest + 2 * facts[largest, line] + (effects[line, largest] > 0)
        chosen[rank] = np.where(sizes[line, largest] > 0, phrase, -1)
        sizes[line, largest] = 0
    return phrases, chosen
