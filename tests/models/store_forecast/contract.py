import pandas as pd

KEY = ["store_id", "product_id", "date", "horizon"]


def rescore(tables, model, predictions):
    """Score from the first test origin and a later one, with the plan but nothing that came of it."""
    sales, dates = tables["sales"], sorted(set(predictions["date"]))
    encoding = model.model.encoding
    planned = ["store_id", "product_id", "date", *encoding.covariates.names]
    answers = []
    for start in (dates[0], dates[len(dates) // 2]):
        known = pd.concat([sales[sales["date"] < start], sales.loc[sales["date"] >= start, planned]])
        answers.append(model.score({"sales": known}))
    scored = pd.concat(answers).set_index(KEY)
    tested = predictions.set_index(KEY)
    shared, columns = tested.index.intersection(scored.index), ["forecast", "lower", "upper"]
    return tested.loc[shared, columns], scored.loc[shared, columns]
