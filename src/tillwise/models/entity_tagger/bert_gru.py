"""The network: BERT, a graph layer between units and lexicon words, and a bidirectional GRU.

Wei, Liu, Zhang, Liu and Li (2023), "Prediction of Commodity Sales Based on Spatiotemporal Graph Neural
Network", section 2.4 and figure 5. It names the layers and gives no equations, so these are our reading.
For unit t, and each lexicon word w that covers it in role r (first, inside, last or only):

    u_t = [tanh(W BERT_t), unit_t, shape_t]
    n_w = gelu(A u_first(w) + B u_last(w) + C traits_w + length_w)
    g_tr = Σ_w e_tw n_w / (1 + Σ_w e_tw),  e_tw = exp(a · leaky_relu(Q u_t + n_w))
    emissions = V BiGRU([u, g])
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional
from transformers import MODEL_MAPPING, AutoConfig, AutoModel, AutoTokenizer, PreTrainedModel
from transformers.utils import logging

from tillwise.data.state import Arrays, Stored
from tillwise.errors import InputError
from tillwise.models.entity_tagger.crf import BEGIN, END, INSIDE, ROLES, SINGLE, Crf
from tillwise.models.entity_tagger.text import SHAPES, Passage
from tillwise.models.networks import seeded

_UNIT_WIDTH, _SHAPE_WIDTH, _WORD_WIDTH = 48, 16, 32
_LONGEST = 8  # longer words share one length embedding
_UNIT_DROPOUT = 0.1  # trains the embedding of unknown units
# By default, transformers fetches native code for a GPU from its hub, and fails where that is out of reach.
_NO_HUB_CODE: dict[str, Any] = {"trust_remote_code": False, "use_kernels": False}


@dataclass(frozen=True)
class EncoderData:
    """A BERT-like model with its tokenizer, as plain data."""

    config: dict[str, Any]
    tokenizer: str  # as JSON
    weights: Annotated[Arrays, Stored("encoder")]

    @classmethod
    def from_pretrained(cls, name: str, layers: int) -> Self:
        """Load the first `layers` layers of a model on the Hugging Face Hub or in a folder."""
        try:
            with _quiet(), seeded(0):  # for weights that the checkpoint lacks
                config = AutoConfig.from_pretrained(name, trust_remote_code=False)
                if config.is_encoder_decoder:
                    raise ValueError("It has a decoder.")
                config.num_hidden_layers = min(layers, config.num_hidden_layers)
                model = AutoModel.from_pretrained(name, config=config, **_NO_HUB_CODE)
                tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"The encoder '{name}' cannot be loaded. Set encoder to a BERT-like model on the Hugging "
                f"Face Hub, or to a folder that holds one. The cause: {str(error).splitlines()[0]}"
            ) from error
        written = json.loads(config.to_json_string(False))
        return cls(written, tokenizer.backend_tokenizer.to_str(), half_weights(model))

    @property
    def width(self) -> int:
        return AutoConfig.for_model(**self.config).hidden_size


class Encoder(nn.Module):
    """BERT over units. It is always built from plain data, so a reloaded one has the same weights."""

    def __init__(self, data: EncoderData, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        config = AutoConfig.for_model(**data.config)
        weights = {name: torch.from_numpy(array) for name, array in data.weights.items()}
        model_class: Any = MODEL_MAPPING[type(config)]
        with _quiet():
            self.model = model_class.from_pretrained(
                None, config=config, state_dict=weights, dtype=dtype, **_NO_HUB_CODE
            )
        self.tokenizer = Tokenizer.from_str(data.tokenizer)
        # RoBERTa keeps two positions for itself.
        self.tokenizer.enable_truncation(getattr(config, "max_position_embeddings", 512) - 2)
        self.tokenizer.enable_padding(pad_id=config.pad_token_id or 0)

    def forward(self, passages: Sequence[Passage]) -> Tensor:
        """Give passages × units × width: the mean state of the word pieces that each unit touches."""
        pieces = self.tokenizer.encode_batch([passage.text for passage in passages])
        units = np.zeros((len(passages), max(map(len, passages)), 1, 2), np.int64)
        for bounds, passage in zip(units, passages, strict=True):
            bounds[: len(passage), 0] = passage.bounds - passage.bounds[0, 0]
        offsets = np.array([piece.offsets for piece in pieces])[:, None]
        touches = (offsets[..., 0] < units[..., 1]) & (offsets[..., 1] > units[..., 0])
        pooling = touches / np.maximum(touches.sum(-1, keepdims=True), 1)
        device = self.model.device
        states = self.model(
            input_ids=torch.tensor([piece.ids for piece in pieces], device=device),
            attention_mask=torch.tensor([piece.attention_mask for piece in pieces], device=device),
        ).last_hidden_state.float()
        return torch.from_numpy(pooling).to(states) @ states


def half_weights(model: PreTrainedModel) -> Arrays:
    """Copy an encoder's weights out at half precision, which halves a registered version."""
    return {
        name: (weight.half() if weight.is_floating_point() else weight).cpu().numpy()
        for name, weight in model.state_dict().items()
    }


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence loading, which draws a progress bar and warns of the layers that we drop on purpose."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


class Batch(NamedTuple):
    """Padded passages, with all that a head reads besides the encoder's states."""

    mask: Tensor  # of the units that are not padding
    unit_ids: Tensor
    shapes: Tensor
    words: Tensor  # the first and last unit of each lexicon word, counting through the padded batch
    traits: Tensor  # of each of those words


@dataclass(frozen=True)
class HeadConfig:
    """The sizes of what sits on the encoder."""

    width: int  # of the encoder
    labels: int
    vocabulary: int
    traits: int | None  # None leaves out the graph layer
    hidden: int | None  # None leaves out all but the CRF, for the baseline
    dropout: float

    def build(self) -> "Head":
        """Make the head, with random weights."""
        if self.hidden is None:
            return PlainHead(self.width, self.labels)
        return GraphHead(self.width, self.labels, self.vocabulary, self.traits, self.hidden, self.dropout)


class PlainHead(nn.Module):
    """The baseline: one linear layer from the encoder's states to emissions."""

    def __init__(self, width: int, labels: int) -> None:
        super().__init__()
        self.crf = Crf(labels)
        self.output = nn.Linear(width, self.crf.size)

    def forward(self, states: Tensor, batch: Batch) -> Tensor:
        return self.output(functional.layer_norm(states, states.shape[-1:]))


class LexiconGraph(nn.Module):
    """Graph attention from each unit to the words that cover it, role by role. It may attend to none."""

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
        nodes = functional.gelu(  # n_w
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
        weights = scores.clamp(max=30).exp()  # e_tw
        sums = units.new_zeros(ROLES * len(query), _WORD_WIDTH).index_add(0, slot, weights * messages)
        totals = units.new_ones(len(sums), 1).index_add(0, slot, weights)
        return (sums / totals).view(*units.shape[:2], -1)  # g_tr


class GraphHead(nn.Module):
    """The graph layer and the BiGRU, from the encoder's states to emissions."""

    def __init__(
        self, width: int, labels: int, vocabulary: int, traits: int | None, hidden: int, dropout: float
    ) -> None:
        super().__init__()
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
        units = self._drop(  # u_t
            torch.cat([torch.tanh(context), self.units(unit_ids), self.shapes(batch.shapes)], 2)
        )
        if self.graph:
            units = torch.cat([units, self.graph(units, batch)], 2)
        backward = _reverse(self.backward(_reverse(units, batch.mask))[0], batch.mask)
        return self.output(self._drop(torch.cat([self.onward(units)[0], backward], 2)))

    def _drop(self, values: Tensor) -> Tensor:
        """Apply one dropout mask to all the units of a passage."""
        return values * functional.dropout(torch.ones_like(values[:, :1]), self.dropout, self.training)


Head = GraphHead | PlainHead


def _reverse(values: Tensor, mask: Tensor) -> Tensor:
    """Reverse each row within its own length. That keeps padding last, and is faster than packing."""
    rows, steps = mask.shape
    position = (mask.sum(1, keepdim=True) - 1 - torch.arange(steps, device=mask.device)) % steps
    flat = position + steps * torch.arange(rows, device=mask.device)[:, None]
    return values.flatten(0, 1).index_select(0, flat.flatten()).view_as(values)
