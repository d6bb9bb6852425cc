"""Passages with all that the network reads, and their padding into tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tillwise.models.entity_tagger.text import Passage


@dataclass(frozen=True)
class Example:
    passage: Passage
    unit_ids: np.ndarray
    words: np.ndarray  # the first and last unit of each lexicon word
    traits: np.ndarray  # of each of those words
    states: np.ndarray | None = None  # what the frozen encoder gave, where that is known

    def forgetting(self, rate: float, rng: np.random.Generator) -> "Example":
        """As if some of its lexicon words, and their units, had never been seen in training."""
        if not rate:
            return self
        kept, unit_ids = rng.random(len(self.words)) >= rate, self.unit_ids.copy()
        for first, last in self.words[~kept]:
            unit_ids[first : last + 1] = 0
        return replace(self, unit_ids=unit_ids, words=self.words[kept], traits=self.traits[kept])


@dataclass(frozen=True)
class Batch:
    mask: Tensor
    unit_ids: Tensor
    shapes: Tensor
    words: Tensor  # as in `Example`, but counting through the padded batch
    traits: Tensor


def collate(examples: Sequence[Example], device: torch.device) -> Batch:
    mask = pad([np.ones(len(example.passage), bool) for example in examples], device)
    words = [example.words + row * mask.shape[1] for row, example in enumerate(examples)]
    return Batch(
        mask,
        pad([example.unit_ids for example in examples], device),
        pad([example.passage.shapes for example in examples], device),
        torch.from_numpy(np.concatenate(words)).to(device),
        torch.from_numpy(np.concatenate([example.traits for example in examples])).to(device),
    )


def pad(rows: Sequence[np.ndarray], device: torch.device) -> Tensor:
    padded = np.zeros((len(rows), max(map(len, rows)), *rows[0].shape[1:]), rows[0].dtype)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return torch.from_numpy(padded).to(device)


def by_length(lengths: Sequence[int], size: int, rng: np.random.Generator | None = None) -> list[np.ndarray]:
    """Batches of positions with similar lengths, so that little is padding. `rng` varies them."""
    keys = np.multiply(lengths, rng.uniform(0.85, 1.15, len(lengths)) if rng else 1)
    order = np.argsort(keys, kind="stable")
    starts = np.arange(0, len(order), size)
    return [order[start : start + size] for start in (rng.permutation(starts) if rng else starts)]
