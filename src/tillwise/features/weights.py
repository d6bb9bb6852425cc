"""A torch network's weights as plain arrays, and back."""

import torch

from tillwise.data.parts import Parts


def weight_parts(network: torch.nn.Module, name: str) -> Parts:
    return Parts(arrays={f"{name}.{key}": weights.numpy() for key, weights in network.state_dict().items()})


def load_weights(network: torch.nn.Module, name: str, parts: Parts) -> None:
    network.load_state_dict(
        {key: torch.tensor(parts.arrays[f"{name}.{key}"]) for key in network.state_dict()}
    )
