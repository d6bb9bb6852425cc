"""The fitted tagger: texts in, spans out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tillwise.data.state import Arrays, Stored
from tillwise.models.contract import Model, Tables
from tillwise.models.entity_tagger.bert_gru import Batch, Encoder, EncoderData, Head, HeadConfig
from tillwise.models.entity_tagger.crf import spans_of
from tillwise.models.entity_tagger.lexicon import Lexicon, Matches
from tillwise.models.entity_tagger.text import Passage, by_length, span_frame, to_passages, with_texts
from tillwise.models.networks import with_weights

_BATCH = 32


@dataclass(frozen=True)
class Instance:
    """A passage with all that the network reads."""

    passage: Passage
    unit_ids: np.ndarray
    words: np.ndarray  # the first and last unit of each lexicon word
    traits: np.ndarray  # of each of those words
    states: np.ndarray | None = None  # what the frozen encoder gave, where that is known

    def with_word_dropout(self, rate: float, rng: np.random.Generator) -> "Instance":
        """Drop some lexicon words and their units' ids, as if training had never seen them."""
        if not rate:
            return self
        kept, unit_ids = rng.random(len(self.words)) >= rate, self.unit_ids.copy()
        for first, last in self.words[~kept]:
            unit_ids[first : last + 1] = 0
        return replace(self, unit_ids=unit_ids, words=self.words[kept], traits=self.traits[kept])


@dataclass(frozen=True)
class TaggerModel(Model):
    """An encoder, a lexicon and a head, as plain data. The networks are built when they are first used."""

    labels: list[str]
    lowercase: bool  # training had no capitals, so they are taken out of new text too
    vocabulary: list[str]
    lexicon: Lexicon
    encoder_data: Annotated[EncoderData, Stored("encoder")]
    head_config: Annotated[HeadConfig, Stored("head")]
    head_weights: Annotated[Arrays, Stored("head")]
    fine_tuned: bool = False
    device: str = "cpu"

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.encoder_data)

    @cached_property
    def head(self) -> Head:
        return with_weights(self.head_config.build, self.head_weights)

    @property
    def networks(self) -> torch.nn.ModuleList:
        """What training changes: the head, and then the encoder if that is fine-tuned."""
        return torch.nn.ModuleList([self.head, self.encoder] if self.fine_tuned else [self.head])

    @cached_property
    def _unit_ids(self) -> dict[str, int]:
        return {unit: position for position, unit in enumerate(self.vocabulary, start=1)}

    def on(self, device: torch.device) -> Self:
        """Give a twin whose networks are on `device`. A frozen encoder stays, as its states are known."""
        twin = replace(self)
        twin.networks.to(device)
        return twin

    def predict(self, task: str, tables: Tables) -> pd.DataFrame:
        texts = tables["texts"].reindex(columns=["text_id", "text"]).astype("str")
        codes, distinct = pd.factorize(texts["text"])  # a log repeats its queries, and each is tagged once
        spans = self.spans([self.instance(passage) for passage in to_passages(distinct, self.lowercase)])
        return with_texts(_repeated(spans, codes), texts)

    def instance(
        self, passage: Passage, states: np.ndarray | None = None, matches: Matches | None = None
    ) -> Instance:
        """Look up a passage's units and words. A fine-tuned model ignores the pretrained `states`."""
        unit_ids = np.array([self._unit_ids.get(unit, 0) for unit in passage.units])
        words, traits = matches or self.lexicon.match(passage)
        return Instance(passage, unit_ids, words, traits, None if self.fine_tuned else states)

    def emissions(self, instances: Sequence[Instance]) -> tuple[Tensor, Tensor]:
        """Give each tag's score at each unit, and the mask of real units."""
        device = self.head.output.weight.device
        if known := [instance.states for instance in instances if instance.states is not None]:
            states = pad(known, device).float()
        else:
            states = self.encoder([instance.passage for instance in instances])
        batch = collate(instances, device)
        return self.head(states, batch), batch.mask

    @torch.no_grad()
    def spans(self, instances: Sequence[Instance]) -> pd.DataFrame:
        """Decode each span's row, start, end, label and confidence, in the order of the texts."""
        found, confidence = [], []
        for positions in by_length([len(instance.passage) for instance in instances], _BATCH):
            chosen = [instances[position] for position in positions]
            emissions, mask = self.emissions(chosen)
            tags = self.head.crf.decode(emissions, mask)
            sure = self.head.crf.marginals(emissions, mask).gather(2, tags[..., None])
            for instance, row, chances in zip(chosen, tags.cpu().numpy(), sure.cpu().numpy(), strict=True):
                for first, last, label in spans_of(row):
                    found.append((*instance.passage.locate(first, last), self.labels[label]))
                    confidence.append(chances[first : last + 1].min())
        spans = span_frame(found).assign(confidence=np.array(confidence, float).clip(max=1))
        return spans.sort_values(["row", "start"], ignore_index=True)


def _repeated(spans: pd.DataFrame, codes: np.ndarray) -> pd.DataFrame:
    """Give each text the spans of the distinct one at its code. A merge would add a tenth to one query."""
    first, stop = (np.searchsorted(spans["row"].to_numpy(), codes, side) for side in ("left", "right"))
    rows = np.repeat(np.arange(len(codes)), stop - first)
    taken = np.arange(len(rows)) + (stop - np.cumsum(stop - first))[rows]
    return spans.take(taken).reset_index(drop=True).assign(row=rows)


def collate(instances: Sequence[Instance], device: torch.device) -> Batch:
    """Pad instances into tensors."""
    mask = pad([np.ones(len(instance.passage), bool) for instance in instances], device)
    words = [instance.words + row * mask.shape[1] for row, instance in enumerate(instances)]
    return Batch(
        mask,
        pad([instance.unit_ids for instance in instances], device),
        pad([instance.passage.shapes for instance in instances], device),
        torch.from_numpy(np.concatenate(words)).to(device),
        torch.from_numpy(np.concatenate([instance.traits for instance in instances])).to(device),
    )


def pad(rows: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """Stack rows of unequal length, with zeros after the shorter."""
    padded = np.zeros((len(rows), max(map(len, rows)), *rows[0].shape[1:]), rows[0].dtype)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return torch.from_numpy(padded).to(device)


MODEL = TaggerModel
