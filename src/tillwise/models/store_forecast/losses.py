"""What training minimises, for each forecast."""

import torch
from torch import Tensor

SIZE_CLASSES = 32  # each a doubling of expected units, from 2^-8 up


def deviance(forecast: Tensor, units: Tensor) -> Tensor:
    """Half the Poisson deviance. The mean minimises it, and it weighs each series by its units."""
    return forecast - units + units * (units.abs().clamp(min=1e-9) / forecast).log()


def centred_absolute_error(forecast: Tensor, units: Tensor, weight: Tensor, expected: Tensor) -> Tensor:
    """|error|, with a gradient that cannot raise or lower the total of any size class.

    Plain absolute error pulls towards the median, which lies below the mean, and for slow sellers at zero.
    """
    with torch.no_grad():
        size = (expected.log2() + 8).clamp(0, SIZE_CLASSES - 1).long()
        mass, pull = (
            forecast.new_zeros(SIZE_CLASSES).index_add_(0, size.flatten(), (weight * forecast * x).flatten())
            for x in (1, (forecast - units).sign())
        )
        net_pull = (pull / mass.clamp(min=1e-20))[size]
    return (forecast - units).abs() - net_pull * (forecast - forecast.detach())


def squared_log_error(forecast: Tensor, units: Tensor) -> Tensor:
    return (forecast.log1p() - units.clamp(min=0).log1p()) ** 2
