"""Figures are drawn off screen, and closed after each test."""

import matplotlib.pyplot as plt
import pytest


@pytest.fixture(autouse=True)
def _off_screen():
    plt.switch_backend("agg")
    yield
    plt.close("all")
