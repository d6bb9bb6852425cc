"""Turns tagged tokens into texts, and spans of characters in them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from tillwise.errors import InputError
from tillwise.models.entity_tagger.text import UNSPACED

SPAN_TYPES = {"row": "int64", "start": "int64", "end": "int64", "label": "str"}
_TAG = r"O|[BIESMLU][-_].+"
_PREFIX_SYNONYMS = str.maketrans("MLU", "IES")  # BMES and BILOU are BIOES by other names
_UNSPACED = re.compile(f"[{UNSPACED}]")


@dataclass(frozen=True)
class Corpus:
    texts: pd.DataFrame  # text_id, text
    spans: pd.DataFrame  # row (a position in `texts`), start, end, label


def span_frame(rows: Sequence[tuple[int, int, int, str]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(SPAN_TYPES)).astype(SPAN_TYPES)


def with_texts(spans: pd.DataFrame, texts: pd.DataFrame) -> pd.DataFrame:
    """Spans as users get them: with their text's id in place of `row`, and with their own text."""
    owners = texts.iloc[spans["row"]].set_axis(spans.index)
    written = [
        text[start:end] for text, start, end in zip(owners["text"], spans["start"], spans["end"], strict=True)
    ]
    named = spans.drop(columns="row")
    named.insert(0, "text_id", owners["text_id"])
    named.insert(3, "text", pd.array(written, dtype="str"))
    return named


def is_by_character(tokens: pd.Series) -> bool:
    """Whether a corpus spells everything out, Latin words included, one character a line."""
    return bool((tokens.fillna(" ").str.len() == 1).mean() > 0.99)


def read_corpus(name: str, rows: pd.DataFrame, by_character: bool) -> Corpus:
    """`rows` has sentence, token and tag."""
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
    return Corpus(pd.DataFrame(texts, columns=["text_id", "text"], dtype="str"), span_frame(spans))


def _join(tokens: Sequence[str], by_character: bool) -> tuple[str, list[int]]:
    """The text as it was probably written, and where each token starts."""
    text, starts = "", []
    for token in tokens:
        if text and not by_character and not _UNSPACED.search(text[-1] + token[:1]):
            text += " "
        starts.append(len(text))
        text += token
    return text, starts


def _chunks(tags: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """Each span's first token, last token and label. As in conlleval, a stray I- or E- opens a span."""
    first, label, closed = 0, "", True
    for at, tag in enumerate([*tags, "O"]):
        prefix = tag[0].translate(_PREFIX_SYNONYMS)
        if closed or prefix in "OBS" or tag[2:] != label:
            if label:
                yield first, at - 1, label
            first, label = at, tag[2:]
        closed = prefix in "OES"
