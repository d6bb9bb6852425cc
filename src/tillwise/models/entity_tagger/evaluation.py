"""Span metrics, and two baselines. A span is right only if its start, end and label all are."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tillwise.models.contract import Metrics, Scores
from tillwise.models.entity_tagger.crf import spans_of
from tillwise.models.entity_tagger.dataset import Split, TaggerDataset, unit_tags
from tillwise.models.entity_tagger.lexicon import Lexicon
from tillwise.models.entity_tagger.text import SPAN_TYPES, span_frame
from tillwise.models.noise import block_means

_MIN_SHARE = 0.4  # of a word's occurrences; words that are seldom tagged would cost more than they find


def compare(found: pd.DataFrame, actual: pd.DataFrame) -> pd.DataFrame:
    """List every span of either kind, flagged as `predicted`, `actual` or both."""
    spans = found.merge(actual, "outer", on=list(SPAN_TYPES), indicator="side")
    side = spans.pop("side")
    return spans.assign(predicted=side != "right_only", actual=side != "left_only")


def scores(compared: pd.DataFrame) -> Metrics:
    """Give the precision, recall and F1 of `compare`'s rows, where each is defined."""
    predicted, actual = compared["predicted"].sum(), compared["actual"].sum()
    right = (compared["predicted"] & compared["actual"]).sum()
    ratios = {
        "precision": (right, predicted),
        "recall": (right, actual),
        "f1": (2 * right, predicted + actual),
    }
    return {name: float(part / whole) for name, (part, whole) in ratios.items() if whole}


def score_split(compared: pd.DataFrame, split: Split) -> Scores:
    """Give the metrics of `compare`'s rows, and replicates of F1 on runs of the split's texts.

    A run may hold no span, and then has no F1. Each text therefore gets its linearised share of the ratio
    (the delta method), which averages to F1 over the texts and has its standard error.
    """
    metrics, rows = scores(compared), np.unique([passage.row for passage in split.passages])
    spans = compared["predicted"].astype(int) + compared["actual"]
    right, total = (
        counts.groupby(compared["row"]).sum().reindex(rows, fill_value=0) for counts in (spans == 2, spans)
    )
    shares = metrics["f1"] + (2 * right - metrics["f1"] * total) / total.mean()
    return Scores(metrics, {"f1": block_means(shares)})


def chance_spans(found: pd.DataFrame, test: Split, labels: list[str], seed: int) -> pd.DataFrame:
    """Move each passage's spans to the same places in another of about its length.

    Guessing earns some F1, and more for marking more. This is what it earns at the tagger's own rates.
    """
    passages = list(test.passages)
    np.random.default_rng(seed).shuffle(passages)
    passages.sort(key=len)
    tags = unit_tags(passages, found[list(SPAN_TYPES)], labels)
    moved = []
    for passage, borrowed in zip(passages, tags[1:] + tags[:1], strict=True):
        for first, last, label in spans_of(borrowed):
            if last < len(passage):
                moved.append((*passage.locate(first, last), labels[label]))
    return span_frame(moved)


def dictionary_spans(dataset: TaggerDataset, training: Split, test: Split) -> pd.DataFrame:
    """Tag by longest match, left to right, of the training entities and of any list named after a label."""
    labels, lists = dataset.labels, dataset.word_lists
    lexicon = Lexicon.fit(training.passages, training.tags, len(labels), lists)
    names = [label.casefold() for label in labels]
    listed = lists.rename(columns=str.casefold).T.groupby(level=0).any().T
    listed = listed.reindex(lexicon.entries["word"], columns=names, fill_value=False)
    shares, seen = lexicon.traits[:, : len(labels)], lexicon.traits[:, [len(labels)]]
    lookup = replace(lexicon, traits=shares + (seen == 0) * listed.to_numpy(bool))
    found = []
    for passage in test.passages:
        free = 0
        matches = zip(*lookup.match(passage), strict=True)
        for (first, last), share in sorted(matches, key=lambda word: (word[0][0], -word[0][1])):
            if first >= free and share.max() >= _MIN_SHARE:
                found.append((*passage.locate(first, last), labels[share.argmax()]))
                free = last + 1
    return span_frame(found)
