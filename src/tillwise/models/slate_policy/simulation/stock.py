"""The products of the two built-in worlds. Each topic is a fine, even grid over its distributions."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from tillwise.data.sample.shop import CATEGORIES

TOPIC_QUALITY = np.concatenate([np.linspace(-3, 0, 14), np.linspace(0, 3, 6)])


def shop_catalog() -> pd.DataFrame:
    each = 2000
    low, high = np.array(list(CATEGORIES.values())).T
    price = np.linspace(low, high, each, axis=1).round(2)
    # Steps of the golden ratio spread quality evenly over [0, 1] at every price.
    quality = (np.arange(price.size) * (5**0.5 - 1) / 2) % 1
    return _catalog(np.repeat(list(CATEGORIES), each), price.ravel(), quality)


def evolution_catalog() -> pd.DataFrame:
    each = 500
    quality = TOPIC_QUALITY[:, None] + 0.1 * ndtri((np.arange(each) + 0.5) / each)
    topic = np.repeat(np.arange(len(TOPIC_QUALITY)), each).astype(str)
    return _catalog(topic, np.ones(quality.size), quality.ravel())


def _catalog(topic: np.ndarray, price: np.ndarray, quality: np.ndarray) -> pd.DataFrame:
    ids = [f"SIM{number:05d}" for number in range(len(topic))]
    return pd.DataFrame({"product_id": ids, "topic": topic, "price": price, "quality": quality})
