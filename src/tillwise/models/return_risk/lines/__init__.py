"""The classifier: the chance that an order line comes back, and why."""
