"""Which products a customer will return, and whether an order line will come back."""
