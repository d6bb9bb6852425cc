"""Each customer's record with each level of a product attribute, such as a brand that never fits them."""

import numpy as np
import pandas as pd

from tillwise.models.return_risk.history import History, PairIndex
from tillwise.models.return_risk.side import lift, take


class LevelRecord:
    def __init__(self, history: History, attribute: str) -> None:
        level_of, self.levels = pd.factorize(history.products.attributes[attribute])
        customer, product, returned, due = (
            history.pairs[name].to_numpy() for name in ("customer", "product", "returned", "due")
        )
        # What this customer and these products would give anyway is no news about the level.
        expected = due * history.products.rates[product]
        expected *= lift(np.bincount(customer, returned), np.bincount(customer, expected))[customer]
        filled = level_of[product] >= 0
        self._index, group = PairIndex.of(customer[filled], level_of[product][filled])
        self._log_lift = np.log(
            lift(np.bincount(group, returned[filled]), np.bincount(group, expected[filled]))
        )

    def log_lift(self, customers: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Blank where the customer has bought nothing of the level."""
        return take(self._log_lift, self._index.positions(customers, levels))
