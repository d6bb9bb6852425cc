"""Finds the kinds of member: ours, and those that installed packages declare as entry points."""

from importlib.metadata import EntryPoint, entry_points

from tillwise.errors import InputError, suggest
from tillwise.models.store_forecast.members.member import Member

ENTRY_POINTS = "tillwise.forecasters"
# Each is imported only when it is used, since torch and LightGBM are slow to load.
_OURS = {
    "gcn_lstm": "gcn_lstm:GraphLstm",
    "regression": "regression:Regression",
    "trees": "trees:BoostedTrees",
    "seasonal": "seasonal:SeasonalAverage",
}


def member_class(name: str) -> type[Member]:
    """Import a kind of member. `name` may be a user's text, so it only ever picks from installed packages."""
    if name in _OURS:
        return EntryPoint(name, f"{__package__}.{_OURS[name]}", ENTRY_POINTS).load()
    plugins = entry_points(group=ENTRY_POINTS)
    if name not in plugins.names:
        raise InputError(
            f"No forecaster called '{name}' is installed. {suggest(name, [*_OURS, *plugins.names])}"
        )
    return plugins[name].load()
