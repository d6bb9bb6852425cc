import numpy as np
import torch

from tillwise.models.store_forecast.network.history import FilterBank, SalesBuffer


def test_a_bank_matches_weighted_sums():
    filters, x = (
        [{0: 1, 1: 3}, {1: 1, 2: 3}, {2: 1, 30: 1}],
        np.random.default_rng(0).normal(size=60).astype(np.float32),
    )
    bank = FilterBank(filters, range(-1, 2), torch.device("cpu"))
    expected = [
        [np.average(x[[t - lag for lag in f]], weights=list(f.values())) for t in (39, 40, 41)]
        for f in filters
    ]
    np.testing.assert_allclose(bank(torch.tensor(x)[40 + bank.offsets, None])[..., 0], expected, atol=1e-6)


def test_a_read_never_takes_values_from_the_rows_beside_it():
    table = np.array([[1, 2, 3], [np.nan, -5, 6]], np.float32)
    cpu = torch.device("cpu")
    bank = FilterBank([dict.fromkeys(range(4), 1.0)], range(1), cpu)
    sold, known = SalesBuffer([table, table + 10], 3, cpu).read(
        torch.tensor([[1], [0]]), torch.tensor([2]), bank
    )
    assert sold[..., 0].tolist() == [[0, 0, 0, 6], [0, 11, 12, 13]]
    assert known[..., 0].tolist() == [[0, 0, 1, 1], [0, 1, 1, 1]]
