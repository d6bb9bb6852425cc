"""Reads the tagged corpus, checks and splits it, and runs the pretrained encoder over it once."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch

from tillwise.data.frames import Remarks, limit_columns
from tillwise.data.sample.catalog import query_tables
from tillwise.data.sample.shop import Shop
from tillwise.errors import InputError
from tillwise.models.contract import Dataset, Tables
from tillwise.models.entity_tagger.bert_gru import Encoder, EncoderData
from tillwise.models.entity_tagger.crf import span_tags, spans_of
from tillwise.models.entity_tagger.lexicon import word_lists
from tillwise.models.entity_tagger.settings import TaggerDataSettings
from tillwise.models.entity_tagger.text import UNSPACED, Passage, by_length, span_frame, to_passages
from tillwise.models.networks import choose_device, fastest_dtype

MAX_TOKENS = 5_000_000
MAX_LABELS = 100
MIN_TEXTS = 10
_LIST = "in_"  # before a list's name, which might itself be "word"
# `spare` is the part of `train` that a sweep validates on when there is no `dev`.
TRAINING, VALIDATION = ("train", "spare"), ("spare", "dev")
_TAG = r"O|[BIESMLU][-_].+"
_PREFIX_SYNONYMS = str.maketrans("MLU", "IES")  # BMES and BILOU are BIOES by other names
_UNSPACED = re.compile(f"[{UNSPACED}]")


class Split(NamedTuple):
    """Some of the corpus. `passages`, `states` and `tags` run in step."""

    passages: list[Passage]
    states: list[np.ndarray]
    tags: list[np.ndarray]
    spans: pd.DataFrame


@dataclass(frozen=True)
class TaggerDataset(Dataset):
    """The corpus as texts and spans of characters, with the pretrained encoder and its output."""

    texts: pd.DataFrame  # text_id, text, split
    spans: pd.DataFrame  # row (a position in `texts`), start, end, label
    listed: pd.DataFrame  # word, and a column of flags for each of the user's lists
    labels: list[str]
    lowercase: bool  # training has no capitals
    encoder: EncoderData
    states: np.ndarray  # every unit's vector, passage after passage

    @classmethod
    def from_tables(cls, tables: Tables, settings: TaggerDataSettings) -> Self:
        texts, spans = _read_splits(tables)
        if "dev" not in tables:
            texts.loc[_spare_rows(texts, spans, settings), "split"] = "spare"
        labels = sorted(set(spans["label"]))
        limit_columns("The corpus", len(labels), MAX_LABELS, "labels", "Merge rare ones.")
        training = texts["text"][texts["split"].isin(TRAINING)]
        lowercase = bool((training == training.str.lower()).all())
        passages = to_passages(texts["text"], lowercase)
        listed = word_lists(tables.get("lexicon")).add_prefix(_LIST).reset_index(names="word")
        encoder = EncoderData.from_pretrained(settings.encoder, settings.encoder_layers)
        states = _encode(encoder, passages, choose_device(settings.device))
        remarks = _remarks(texts, spans, unit_tags(passages, spans, labels))
        return cls(texts, spans, listed, labels, lowercase, encoder, states, remarks=remarks)

    @classmethod
    def sample(cls, shop: Shop) -> Tables:
        return query_tables(shop)

    def examples(self) -> dict[str, Tables]:
        texts = self.texts.iloc[self.spans["row"].unique()[:5]]
        return {"spans": {"texts": texts[["text_id", "text"]].reset_index(drop=True)}}

    @cached_property
    def word_lists(self) -> pd.DataFrame:
        """`listed`, indexed by word and with the lists' own names."""
        return self.listed.set_index("word").rename(columns=lambda name: name.removeprefix(_LIST))

    @cached_property
    def whole(self) -> Split:
        """Every split together."""
        passages = to_passages(self.texts["text"], self.lowercase)
        states = np.split(self.states, np.cumsum([len(passage) for passage in passages])[:-1])
        return Split(passages, states, unit_tags(passages, self.spans, self.labels), self.spans)

    def split(self, *names: str) -> Split:
        """Select the named splits."""
        wanted, (passages, states, tags, spans) = self.texts["split"].isin(names).to_numpy(), self.whole
        kept = [wanted[passage.row] for passage in passages]
        selected = (list(compress(each, kept)) for each in (passages, states, tags))
        return Split._make([*selected, spans[wanted[spans["row"]]]])


def _read_splits(tables: Tables) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Stack the texts and the spans of train, dev and test."""
    names = [name for name in ("train", "dev", "test") if name in tables]
    if (tokens := sum(len(tables[name]) for name in names)) > MAX_TOKENS:
        raise InputError(
            f"The corpus has {tokens:,} tokens, and the limit is {MAX_TOKENS:,}. Train on a sample."
        )
    # Some corpora spell everything out, Latin words included, one character a line.
    by_character = bool((tables["train"]["token"].fillna(" ").str.len() == 1).mean() > 0.99)
    texts: list[pd.DataFrame] = []
    spans = []
    for name in names:
        own_texts, own_spans = read_corpus(name, tables[name], by_character)
        if own_spans.empty:
            raise InputError(f"{name} has no entities: every tag is O. Tag some, such as B-brand.")
        spans.append(own_spans.assign(row=own_spans["row"] + sum(map(len, texts))))
        texts.append(own_texts.assign(split=name))
    if (distinct := texts[0]["text"].nunique()) < MIN_TEXTS:
        raise InputError(
            f"train has {distinct} different texts, and at least {MIN_TEXTS} are needed. "
            "A blank line must end each text."
        )
    return pd.concat(texts, ignore_index=True), pd.concat(spans, ignore_index=True)


def read_corpus(name: str, rows: pd.DataFrame, by_character: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Turn rows of sentence, token and tag into texts, and spans of characters in them."""
    if not (valid := rows["tag"].str.fullmatch(_TAG)).all():
        bad = rows[~valid].iloc[0]
        raise InputError(
            f"In {name}, sentence {bad['sentence']} tags '{bad['token']}' as '{bad['tag']}'. "
            "A tag is O, or B-, I-, E- or S- followed by a label, such as B-brand."
        )
    all_tokens, all_tags = rows["token"].fillna(" ").to_numpy(), rows["tag"].to_numpy()
    texts, spans = [], []
    for row, (sentence, lines) in enumerate(rows.groupby("sentence", sort=False).indices.items()):
        tokens = all_tokens[lines]
        text, starts = _join(tokens, by_character)
        texts.append((sentence, text))
        for first, last, label in _chunks(all_tags[lines]):
            # A space at the edge of a span is no part of the name.
            if words := [at for at in range(first, last + 1) if tokens[at].strip()]:
                spans.append((row, starts[words[0]], starts[words[-1]] + len(tokens[words[-1]]), label))
    return pd.DataFrame(texts, columns=["text_id", "text"], dtype="str"), span_frame(spans)


def _join(tokens: Sequence[str], by_character: bool) -> tuple[str, list[int]]:
    """Rebuild the text as it was probably written, and give where each token starts."""
    text, starts = "", []
    for token in tokens:
        if text and not by_character and not _UNSPACED.search(text[-1] + token[:1]):
            text += " "
        starts.append(len(text))
        text += token
    return text, starts


def _chunks(tags: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """Yield each span's first token, last token and label. As in conlleval, a stray I- or E- opens one."""
    first, label, closed = 0, "", True
    for at, tag in enumerate([*tags, "O"]):
        prefix = tag[0].translate(_PREFIX_SYNONYMS)
        if closed or prefix in "OBS" or tag[2:] != label:
            if label:
                yield first, at - 1, label
            first, label = at, tag[2:]
        closed = prefix in "OES"


def _spare_rows(texts: pd.DataFrame, spans: pd.DataFrame, settings: TaggerDataSettings) -> pd.Index:
    """Pick a share of the training texts with entities and of those without. Copies stay together."""
    training = texts[texts["split"] == "train"]
    distinct = training.drop_duplicates("text").sample(frac=1, random_state=settings.seed)
    groups = distinct.groupby(distinct.index.isin(spans["row"]))["text"]
    chosen = distinct["text"][groups.cumcount() < settings.dev_share * groups.transform("size")]
    return training.index[training["text"].isin(chosen)]


def unit_tags(passages: Sequence[Passage], spans: pd.DataFrame, labels: list[str]) -> list[np.ndarray]:
    """Tag each passage's units. A span that starts or ends inside a unit is left outside."""
    by_row: dict[int, list[tuple[int, int, int]]] = {}
    for row, start, end, label in spans.itertuples(index=False):
        by_row.setdefault(row, []).append((start, end, labels.index(label)))
    rows = []
    for passage in passages:
        starts, ends = ({offset: at for at, offset in enumerate(edge)} for edge in passage.bounds.T.tolist())
        rows.append(np.zeros(len(passage), np.int64))
        for start, end, label in by_row.get(passage.row, ()):
            if start in starts and end in ends:
                rows[-1][starts[start] : ends[end] + 1] = span_tags(ends[end] - starts[start] + 1, label)
    return rows


@torch.no_grad()
def _encode(data: EncoderData, passages: Sequence[Passage], device: torch.device) -> np.ndarray:
    """Run the frozen encoder, and stack every unit's vector."""
    encoder = Encoder(data, fastest_dtype(device)).to(device)
    lengths = [len(passage) for passage in passages]
    starts = np.cumsum([0, *lengths])
    states = np.empty((starts[-1], data.width), np.float16)
    for positions in by_length(lengths, 32):
        encoded = encoder([passages[at] for at in positions]).half().cpu().numpy()
        for at, row in zip(positions, encoded, strict=True):
            states[starts[at] : starts[at + 1]] = row[: lengths[at]]
    return states


def _remarks(texts: pd.DataFrame, spans: pd.DataFrame, tags: Sequence[np.ndarray]) -> Remarks:
    """Note what makes the test easier or harder than it looks."""
    remarks = Remarks()
    training = texts["split"].isin(TRAINING)
    if repeated := texts["text"][texts["split"] == "test"].isin(texts["text"][training]).sum():
        remarks.note(f"{repeated:,} test texts are also in train, which flatters every method.")
    if untaught := sorted(set(spans["label"]) - set(spans["label"][training.to_numpy()[spans["row"]]])):
        remarks.note(f"train has no example of {', '.join(untaught)}, so the test cannot find any.")
    if lost := len(spans) - sum(1 for row in tags for _ in spans_of(row)):
        remarks.note(
            f"{lost:,} spans start or end inside a word, or cross a cut in a long text. They cannot be "
            "learnt, and count as misses in the test."
        )
    return remarks


DATASET = TaggerDataset
