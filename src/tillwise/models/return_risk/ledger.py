"""The ledger form, in which a return is a line of its own with a negative quantity."""

import numpy as np
import pandas as pd


def match_returns(purchases: pd.DataFrame, credits: pd.DataFrame) -> pd.Series:
    """For each credit line, the index of the buyer's latest purchase of that product at or before it.

    Both frames are in time order. A guest is known only by the order id. No match gives -1.
    """
    both = pd.concat([purchases, credits], ignore_index=True)
    buyer = ("customer " + both["customer_id"]).fillna("order " + both["order_id"])
    keys = pd.DataFrame(
        {
            "at": both["ordered_at"],
            "buyer": pd.factorize(buyer)[0],
            "product": pd.factorize(both["product_id"])[0],
        }
    )
    bought = keys[: len(purchases)].assign(line=purchases.index).query("buyer >= 0")
    found = pd.merge_asof(keys[len(purchases) :], bought, on="at", by=["buyer", "product"])
    return pd.Series(found["line"].fillna(-1).to_numpy(np.int64), index=credits.index)
