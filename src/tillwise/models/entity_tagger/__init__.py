"""Finds brands, products and other entities in short texts: BERT, a lexicon graph, a BiGRU and a CRF."""
