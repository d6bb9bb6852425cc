"""The trivial baseline: look the words up."""

import pandas as pd

from tillwise.models.entity_tagger.corpus import span_frame
from tillwise.models.entity_tagger.dataset import Dataset
from tillwise.models.entity_tagger.lexicon import Lexicon

_USUALLY = 0.4  # of a word's occurrences; words that are seldom tagged would cost more than they find


def look_up(training: Dataset, test: Dataset) -> pd.DataFrame:
    """Longest match, left to right, of the training entities and of any list that is named after a label."""
    labels, lists = training.labels, training.listed
    lexicon = Lexicon.learn(training.passages, training.tags, len(labels), lists)
    listed = lists.rename(columns=str.casefold).T.groupby(level=0).any().T
    listed = listed.reindex(
        index=lexicon.words, columns=[label.casefold() for label in labels], fill_value=False
    )
    shares, seen = lexicon.traits[:, : len(labels)], lexicon.traits[:, [len(labels)]]
    lookup = Lexicon(lexicon.words, shares + (seen == 0) * listed.to_numpy(bool))
    found = []
    for passage in test.passages:
        free = 0
        words, traits = lookup.match(passage)
        for (first, last), share in sorted(
            zip(words, traits, strict=True), key=lambda word: (word[0][0], -word[0][1])
        ):
            if first >= free and share.max() >= _USUALLY:
                found.append((*passage.locate(first, last), labels[share.argmax()]))
                free = last + 1
    return span_frame(found)
