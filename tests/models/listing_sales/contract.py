"""Scores test rows as a user would, for the contract suite."""

from dataclasses import replace

import pandas as pd

OUTPUTS = ["prediction", "lower", "upper", "expected_sales"]


def rescore(tables, model, predictions):
    """Score a few test rows without their sales, each by the model that has learned the rows before it."""
    stream = tables["listings"].iloc[predictions["row"] - 1]
    places, scored = [0, 1, 2, len(stream) // 4, len(stream) // 2, len(stream) - 1], []
    for place in places:
        learned = model.model
        if place:
            learned = learned.after_learning(stream[:place])
        row = stream.iloc[[place]].drop(columns="sales")
        scored.append(replace(model, model=learned).score({"listings": row})[OUTPUTS])
    return predictions[OUTPUTS].iloc[places].reset_index(drop=True), pd.concat(scored, ignore_index=True)
