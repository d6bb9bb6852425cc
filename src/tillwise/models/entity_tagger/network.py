"""What sits on the encoder: the lexicon graph and BiGRU, or the plain head that they are compared with."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tillwise.models.entity_tagger.batches import Batch
from tillwise.models.entity_tagger.crf import BEGIN, END, INSIDE, ROLES, SINGLE, Crf
from tillwise.models.entity_tagger.text import SHAPES

_UNIT_WIDTH, _SHAPE_WIDTH, _WORD_WIDTH = 48, 16, 32
_LONGEST = 8  # longer words share one length embedding
_UNIT_DROPOUT = 0.1  # trains the embedding of unknown units


class PlainHead(nn.Module):
    def __init__(self, width: int, labels: int) -> None:
        super().__init__()
        self.sizes = {"width": width, "labels": labels}
        self.crf = Crf(labels)
        self.output = nn.Linear(width, self.crf.size)

    def forward(self, states: Tensor, batch: Batch) -> Tensor:
        return self.output(functional.layer_norm(states, states.shape[-1:]))


class LexiconGraph(nn.Module):
    """Graph attention between units and the lexicon words that cover them.

    A word's node is made from its traits, its length and its end units. Each unit then attends to its words
    separately for each role that it has in them, and may attend to none.
    """

    def __init__(self, width: int, traits: int) -> None:
        super().__init__()
        self.from_units = nn.Linear(width, 3 * _WORD_WIDTH)
        self.from_traits = nn.Linear(traits, _WORD_WIDTH)
        self.from_length = nn.Embedding(_LONGEST, _WORD_WIDTH)
        self.attention = nn.Linear(_WORD_WIDTH, 1)
        nn.init.normal_(self.from_traits.weight)
        nn.init.normal_(self.from_length.weight, std=0.3)

    def forward(self, units: Tensor, batch: Batch) -> Tensor:
        as_first, as_last, query = self.from_units(units.flatten(0, 1)).chunk(3, 1)
        first, last = batch.words.T
        length = last - first + 1
        nodes = functional.gelu(
            as_first.index_select(0, first)
            + as_last.index_select(0, last)
            + self.from_traits(batch.traits)
            + self.from_length(length.clamp(max=_LONGEST) - 1)
        )
        # One edge for each word and each unit that it covers.
        word = torch.repeat_interleave(length)
        unit = torch.arange(len(word), device=word.device) + (last + 1 - length.cumsum(0))[word]
        role_at_ends = torch.tensor([[INSIDE, END], [BEGIN, SINGLE]], device=word.device)
        slot = ROLES * unit + role_at_ends[(unit == first[word]).long(), (unit == last[word]).long()]
        messages = nodes.index_select(0, word)
        scores = self.attention(functional.leaky_relu(query.index_select(0, unit) + messages))
        weights = scores.clamp(max=30).exp()
        sums = units.new_zeros(ROLES * len(query), _WORD_WIDTH).index_add(0, slot, weights * messages)
        totals = units.new_ones(len(sums), 1).index_add(0, slot, weights)
        return (sums / totals).view(*units.shape[:2], -1)


class GraphHead(nn.Module):
    """`traits` is None for a head without the graph layer."""

    def __init__(
        self, width: int, labels: int, vocabulary: int, traits: int | None, hidden: int, dropout: float
    ) -> None:
        super().__init__()
        self.sizes = {
            "width": width,
            "labels": labels,
            "vocabulary": vocabulary,
            "traits": traits,
            "hidden": hidden,
            "dropout": dropout,
        }
        self.crf = Crf(labels)
        self.project = nn.Linear(width, 2 * hidden)
        self.units = nn.Embedding(1 + vocabulary, _UNIT_WIDTH)
        self.shapes = nn.Embedding(SHAPES, _SHAPE_WIDTH)
        nn.init.normal_(self.units.weight, std=0.1)
        joined = 2 * hidden + _UNIT_WIDTH + _SHAPE_WIDTH
        self.graph = LexiconGraph(joined, traits) if traits else None
        fused = joined + (ROLES * _WORD_WIDTH if traits else 0)
        self.onward, self.backward = (nn.GRU(fused, hidden, batch_first=True) for _ in range(2))
        self.output = nn.Linear(2 * hidden, self.crf.size)
        self.dropout = dropout

    def forward(self, states: Tensor, batch: Batch) -> Tensor:
        unit_ids = batch.unit_ids
        if self.training:
            unit_ids = unit_ids * (torch.rand_like(unit_ids, dtype=states.dtype) > _UNIT_DROPOUT)
        context = self.project(self._drop(functional.layer_norm(states, states.shape[-1:])))
        units = self._drop(
            torch.cat([torch.tanh(context), self.units(unit_ids), self.shapes(batch.shapes)], 2)
        )
        if self.graph:
            units = torch.cat([units, self.graph(units, batch)], 2)
        # Reversing each row within its own length keeps padding last, and is faster than packing.
        backward = _reverse(self.backward(_reverse(units, batch.mask))[0], batch.mask)
        return self.output(self._drop(torch.cat([self.onward(units)[0], backward], 2)))

    def _drop(self, values: Tensor) -> Tensor:
        """One dropout mask for all the units of a passage."""
        return values * functional.dropout(torch.ones_like(values[:, :1]), self.dropout, self.training)


def _reverse(values: Tensor, mask: Tensor) -> Tensor:
    rows, steps = mask.shape
    position = (mask.sum(1, keepdim=True) - 1 - torch.arange(steps, device=mask.device)) % steps
    flat = position + steps * torch.arange(rows, device=mask.device)[:, None]
    return values.flatten(0, 1).index_select(0, flat.flatten()).view_as(values)
