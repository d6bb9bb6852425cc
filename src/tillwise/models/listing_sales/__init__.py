"""Predicts a listing's sales with a radial basis function that learns as rows arrive."""
