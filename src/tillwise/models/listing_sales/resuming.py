"""Takes up a registered version: the champion, or the newest that has carried on from it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tillwise.errors import InputError
from tillwise.models.contract import Model
from tillwise.models.listing_sales.copies import recognisable, recognisable_rows
from tillwise.models.listing_sales.encoder import Encoder, leaks_among
from tillwise.models.listing_sales.leaks import Leaks, find_leaks
from tillwise.models.listing_sales.memory import free_text, has_times
from tillwise.models.listing_sales.model import ListingModel
from tillwise.models.listing_sales.settings import ListingSettings


def resume(settings: ListingSettings, champion: Model | None, rows: pd.DataFrame) -> ListingModel:
    """Give the version ready for `rows`. One that learned a leak is refused, since its scales lean on it."""
    model = _checked(settings, champion)
    trust = list(dict.fromkeys([*model.settings.trust, *settings.trust]))
    new = new_rows(model, rows)
    leaks = {name: how for name, how in learned_leaks(model, new).items() if name not in trust}
    for name, how in leaks.items():
        if name in model.encoder.sources:
            raise InputError(
                f"The champion learned from '{name}', but {how}. Train afresh without resume, which "
                "leaves it out. If it is known before the sales are, name it in the setting 'trust'."
            )
    # A column that was never used may be dropped from the export, give sales away, or fill with free text.
    kept = model.memory.rows.columns
    unused = new[new.columns.intersection(kept).difference(model.encoder.sources)]
    memory = model.memory.without(
        [*leaks, *kept.difference(rows.columns), *free_text(unused, model.settings)]
    )
    return replace(model, settings=model.settings.model_copy(update={"trust": trust}), memory=memory)


def new_rows(model: ListingModel, rows: pd.DataFrame) -> pd.DataFrame:
    """Give the rows that the model has not learned."""
    needed = [*model.encoder.sources, *model.memory.rows.filter(["observed_at"]), *model.seen.columns]
    if absent := [name for name in needed if name not in rows]:
        raise InputError(
            f"listings has no column '{absent[0]}', which the champion was trained with. "
            "Add it, or train afresh without resume."
        )
    new = model.seen.is_new(rows, _recognisable(model, rows))
    if not new.any():
        raise InputError(
            f"The champion, or a version that carries on from it, has already learned all {len(rows):,} rows "
            "of listings. Give newer rows."
        )
    model.encoder.encode(rows[new])  # refuses text among numbers
    return rows[new]


def _recognisable(model: ListingModel, rows: pd.DataFrame) -> np.ndarray:
    """Mark the rows that their attributes identify. Without times, any earlier row could look the same."""
    if has_times(rows) or model.memory.has_times:
        return recognisable_rows(rows, model.seen.attributes)
    x, y = known_rows(model, rows, model.encoder)
    return recognisable(x, np.expm1(y).round(6), len(model.seen.fingerprints))[-len(rows) :]


def known_rows(model: ListingModel, rows: pd.DataFrame, encoder: Encoder) -> tuple[np.ndarray, np.ndarray]:
    """Give the features and log sales of the rows that the model keeps, and then of `rows`."""
    x, y, kept = model.x, model.y, model.memory.rows
    if len(kept):
        x, y = encoder.encode(kept), np.log1p(kept["sales"].to_numpy())
    return np.vstack([x, encoder.encode(rows)]), np.append(y, np.log1p(rows["sales"].to_numpy()))


def learned_leaks(model: ListingModel, rows: pd.DataFrame) -> Leaks:
    """Find the leaks among the model's columns. The rows that it keeps show what a small file cannot."""
    if len(model.memory.rows):
        known = model.memory.followed_by(rows)
        return leaks_among(known, known["sales"].to_numpy(), model.settings)
    x, y = known_rows(model, rows, model.encoder)
    return find_leaks(model.encoder.decode(x), np.expm1(y).round(6))


def _checked(settings: ListingSettings, champion: Model | None) -> ListingModel:
    """Refuse to go on without a champion, or with a setting that it would override."""
    if not isinstance(champion, ListingModel):
        raise InputError("resume=champion found no champion to carry on from. Run once without resume.")
    kept, defaults = champion.settings, ListingSettings()
    for name in sorted(ListingSettings.model_fields.keys() - {"resume", "warmup", "seed", "trust"}):
        if (asked := getattr(settings, name)) not in (getattr(defaults, name), getattr(kept, name)):
            raise InputError(
                f"resume=champion keeps the champion's {name}={getattr(kept, name)}, so it cannot use "
                f"{name}={asked}. Leave {name} unset, or train afresh without resume."
            )
    if unused := sorted(
        set(settings.trust) - {*kept.trust, *champion.encoder.sources, *champion.memory.rows}
    ):
        raise InputError(
            f"trust names '{unused[0]}', which the champion does not use. Train afresh without resume."
        )
    return champion
