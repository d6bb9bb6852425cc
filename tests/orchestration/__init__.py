"""A package, so that its servers and its browser stop once its tests have run."""
