"""The merchant knowledge graph: typed, dated triples built from a retailer's tables."""
