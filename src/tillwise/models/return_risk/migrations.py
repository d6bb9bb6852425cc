"""Opens format 1, which had no line attributes, effects, order model, names or stored lines."""

from dataclasses import replace

from tillwise.data.state import State
from tillwise.models.return_risk.decisions import OrderModel
from tillwise.models.return_risk.effects import Effects
from tillwise.models.return_risk.training_lines import TrainingLines


def model_to_format_2(state: State) -> State:
    """Add the missing parts, empty. Its trees and features are unchanged, and so are its answers."""
    parts = {"effects_": Effects.none(), "order_": OrderModel.none(), "training_": TrainingLines.none()}
    for prefix, part in parts.items():
        added = State.of(part)
        frames = state.frames | {prefix + name: frame for name, frame in added.frames.items()}
        arrays = state.arrays | {prefix + name: array for name, array in added.arrays.items()}
        state = replace(state, frames=frames, arrays=arrays)
    return state
