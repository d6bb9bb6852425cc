"""Groups products that behave alike, by an entropy-weighted particle swarm."""
