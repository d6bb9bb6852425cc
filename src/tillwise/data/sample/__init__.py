"""A seeded, made-up retailer. `shop` holds what all models share; each model adds its tables."""
