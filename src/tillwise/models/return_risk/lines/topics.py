"""The features of a line, grouped into the topics that its reasons speak of."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

NOTHING_STANDS_OUT = "Nothing that is known sets this line apart"


@dataclass(frozen=True)
class Topic:
    """The first feature chooses which of the three facts is stated."""

    features: dict[str, np.ndarray]
    low: str
    high: str
    blank: str = ""
    divide: float | None = None  # between low and high; by default the mean in training
    rising: bool = False  # more of these features can only mean more risk

    def phrases(self) -> list[str]:
        """Low, high and blank, each lowering and then raising the risk. Empty for what is never said."""
        said = [
            f"{fact} ({direction} the risk)" if fact else ""
            for fact in (self.low, self.high, self.blank)
            for direction in ("lowers", "raises")
        ]
        if self.rising:  # its other features outweigh the first, whose fact would mislead
            said[1] = said[2] = ""
        return said


def reasons(
    topics: list[Topic], effects: np.ndarray, means: dict[str, float], count: int
) -> list[pd.api.extensions.ExtensionArray]:
    """For each line, the phrases of its `count` largest effects, largest first."""
    phrases = [phrase for topic in topics for phrase in topic.phrases()]
    phrase_of = np.empty(effects.shape[::-1], np.int16)
    for place, topic in enumerate(topics):
        name, values = next(iter(topic.features.items()))
        divide = means.get(name, 0.0) if topic.divide is None else topic.divide
        phrase_of[place] = 6 * place + 2 * np.where(np.isnan(values), 2, values > divide)
    phrase_of = phrase_of.T + (effects > 0)

    sizes, line = np.abs(effects) * (np.array(phrases) != "")[phrase_of], np.arange(len(effects))
    words, chosen = pd.array([*phrases, NOTHING_STANDS_OUT], dtype="str"), []
    for rank in range(count):
        largest = sizes.argmax(axis=1)
        places = np.where(sizes[line, largest] > 0, phrase_of[line, largest], -1 if rank else len(phrases))
        chosen.append(words.take(places, allow_fill=True))
        sizes[line, largest] = 0
    return chosen
