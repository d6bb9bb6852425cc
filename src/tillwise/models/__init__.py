"""One package a model: a light `spec` that declares it, and a `recipe` that does the work."""
