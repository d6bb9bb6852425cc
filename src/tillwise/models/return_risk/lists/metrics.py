"""Precision, recall and nDCG of lists."""

import numpy as np
import pandas as pd

LENGTHS = (5, 10, 15)
LONGEST = max(LENGTHS)
PRIMARY = f"ndcg_at_{LONGEST}"


def mark(lists: np.ndarray, rows: np.ndarray, products: np.ndarray) -> pd.DataFrame:
    """The metrics of each row of `lists`, given that customer `rows[n]` returned `products[n]`.

    -1 pads a short list, and stands for a product that no list could have held.
    """
    hits = np.zeros((len(lists), LONGEST))
    np.add.at(hits, rows, (lists[rows] == products[:, None]) & (products >= 0)[:, None])
    wanted = np.bincount(rows)
    gain = 1 / np.log2(np.arange(LONGEST) + 2)
    marks = {}
    for length in reversed(LENGTHS):
        ideal = gain.cumsum()[np.minimum(wanted, length) - 1]
        marks[f"ndcg_at_{length}"] = hits[:, :length] @ gain[:length] / ideal
        marks[f"precision_at_{length}"] = hits[:, :length].mean(axis=1)
        marks[f"recall_at_{length}"] = hits[:, :length].sum(axis=1) / wanted
    return pd.DataFrame(marks)
