"""Numbers made fit for a model."""

import numpy as np
from numpy.typing import ArrayLike


def signed_log1p(values: ArrayLike) -> np.ndarray:
    """log1p that keeps the sign, so refunds and other negatives need no special case. NaN stays NaN."""
    return np.copysign(np.log1p(np.abs(values)), values)


def signed_expm1(values: ArrayLike) -> np.ndarray:
    return np.copysign(np.expm1(np.abs(values)), values)
