"""Rendering is most of the time of a small evaluation, so a conftest that imports these leaves it out."""

import pytest


@pytest.fixture
def rendered():
    """Ask for this in a test that reads a figure or writes the report."""


@pytest.fixture(autouse=True)
def unrendered(request, monkeypatch):
    """In any other, they are plotted but their SVG is empty."""
    if "rendered" not in request.fixturenames:
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **options: None)
