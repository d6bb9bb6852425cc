def rescore(tables, model, predictions):
    """Score the first window's lines from the raw orders, without their outcomes."""
    tested = predictions[predictions["window"] == 1]
    orders = tables["orders"].drop(columns=["returned", "returned_at"])
    asked = orders[orders["order_id"].isin(tested["order_id"])]
    scored = model.score(tables | {"orders": asked})
    columns = ["order_id", "product_id", "return_probability", "reason_1", "reason_2", "reason_3"]
    return tested[columns], scored[columns]
