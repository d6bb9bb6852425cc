import numpy as np
import pytest

from tillwise.models.entity_tagger.evaluation import compare, score_split, scores
from tillwise.models.noise import margin


def test_the_margin_of_f1_is_that_of_a_bootstrap_over_texts(query_dataset):
    split, rng = query_dataset.split("train"), np.random.default_rng(0)
    found = split.spans.sample(frac=0.7, random_state=rng)
    compared = compare(found.assign(end=found["end"] + (rng.random(len(found)) < 0.2)), split.spans)
    metrics, replicates = score_split(compared, split)
    assert np.mean(replicates["f1"]) == pytest.approx(metrics["f1"])
    texts = [np.flatnonzero(compared["row"] == passage.row) for passage in split.passages]
    draws = rng.integers(len(texts), size=(300, len(texts)))
    resampled = [scores(compared.iloc[np.concatenate([texts[at] for at in draw])])["f1"] for draw in draws]
    assert margin(replicates["f1"]) == pytest.approx(2 * np.std(resampled), rel=0.3)
