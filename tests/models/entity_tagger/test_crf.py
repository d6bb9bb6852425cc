import itertools
import re

import numpy as np
import pytest
import torch

from tillwise.models.entity_tagger.crf import Crf, span_tags, spans_of

NAMES = "OBIESbies"  # two labels: capitals, and small letters
VALID = re.compile("(O|S|s|BI*E|bi*e)*")
LENGTHS = [4, 1, 3]


@pytest.fixture(params=range(3))
def problem(request):
    torch.manual_seed(request.param)
    crf = Crf(labels=2)
    torch.nn.init.normal_(crf.weights)
    return crf, 3 * torch.randn(3, 4, 9), torch.arange(4) < torch.tensor(LENGTHS)[:, None]


def every_valid_path(crf, emissions):
    paths = itertools.product(range(9), repeat=len(emissions))
    paths = torch.tensor([path for path in paths if VALID.fullmatch("".join(NAMES[tag] for tag in path))])
    emitted = emissions[torch.arange(len(emissions)), paths].sum(1)
    return paths, (emitted + crf.weights[paths[:, :-1], paths[:, 1:]].sum(1)).detach()


def test_decoding_likelihood_and_marginals_match_enumeration(problem):
    crf, emissions, mask = problem
    decoded, marginals = crf.decode(emissions, mask), crf.marginals(emissions, mask)
    expected_loss = 0
    for row, length in enumerate(LENGTHS):
        paths, scores = every_valid_path(crf, emissions[row, :length])
        assert decoded[row].tolist() == paths[scores.argmax()].tolist() + [0] * (4 - length)
        chances = torch.einsum("p,put->ut", scores.softmax(0), torch.eye(9)[paths])
        torch.testing.assert_close(marginals[row, :length], chances)
        expected_loss -= scores.log_softmax(0).max()
    torch.testing.assert_close(crf.loss(emissions, mask, decoded), expected_loss, atol=1e-4, rtol=0)


def test_emissions_that_insist_on_an_invalid_tag_still_give_valid_spans():
    emissions, mask = torch.zeros(1, 128, 9), torch.ones(1, 128, dtype=torch.bool)
    emissions[0, ::2, NAMES.index("I")] = emissions[0, 1::2, NAMES.index("i")] = 80
    crf = Crf(labels=2)
    assert VALID.fullmatch("".join(NAMES[tag] for tag in crf.decode(emissions, mask)[0]))
    assert crf.log_partition(emissions, mask).isfinite().all()


def test_spans_survive_tagging():
    tags = np.concatenate([span_tags(1, 1), [0], span_tags(3, 0), span_tags(2, 0)])
    assert list(spans_of(tags)) == [(0, 0, 1), (2, 4, 0), (5, 6, 0)]
