"""What a user can set."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import ConfigDict, field_validator, model_validator

from tillwise.settings import Search, Settings, setting

KernelName = Literal["matern12", "matern32", "matern52", "gaussian", "inverse_multiquadric"]
LEAST_WARMUP = 20
WINDOW = 500
_MAX_ROWS = {"auto": 5000, "incremental": 10_000}


class DataSettings(Settings):
    """Which rows and columns are learned from, and how the columns are read."""

    model_config = ConfigDict(coerce_numbers_to_str=True)  # YAML reads the level 38 as a number

    warmup: float | None = setting(
        None,
        "The first rows, which serve the sweep and are not tested on: a share below 1, or a number "
        "of rows. Empty means 30%, and at most 3,000 rows.",
        gt=0,
    )
    levels: dict[str, list[str]] = setting(
        {}, "Ordered levels of text columns, lowest first, such as {size: [S, M, L]}."
    )
    ignore: list[str] = setting([], "Columns not to learn from, such as any known only after the sale.")
    trust: list[str] = setting([], "Columns to learn from even though they seem to give sales away.")
    resume: Literal["none", "champion"] = setting(
        "none",
        "'champion' carries on from the champion and all learned since, with its settings, on new rows.",
    )

    @property
    def resumes(self) -> bool:
        return self.resume == "champion"

    def without(self, leaks: Iterable[str]) -> Self:
        """Give these settings with the leaking columns ignored, unless they are trusted."""
        untrusted = [column for column in leaks if column not in self.trust]
        return self.model_copy(update={"ignore": [*self.ignore, *untrusted]})

    @field_validator("warmup")
    @classmethod
    def _share_or_count(cls, warmup: float | None) -> float | None:
        if warmup is not None and warmup >= 1 and (warmup < LEAST_WARMUP or warmup % 1):
            raise ValueError(f"give a share below 1, or a whole number of rows from {LEAST_WARMUP} up")
        return warmup


class ListingSettings(DataSettings):
    """The rows that the RBF holds, its kernel and its ranges."""

    mode: Literal["auto", "window", "incremental"] = setting(
        "auto",
        "'auto' refits as rows arrive, and forgets only where time matters. 'window' drops the oldest row "
        "for each new one. 'incremental' keeps every row.",
    )
    window: Annotated[int | None, Search(choices=(250, 500, 1000))] = setting(
        None, "The rows that window mode holds, or 500. Setting it turns auto into window.", ge=10, le=5000
    )
    max_rows: int | None = setting(
        None,
        "The most rows held. Empty means 5,000 (0.2 GB) in auto mode, and 10,000 (0.8 GB) in incremental.",
        ge=10,
        le=20_000,
    )
    kernel: Annotated[KernelName, Search(choices=get_args(KernelName))] = setting(
        "matern12", "The radial basis function. matern12 is the roughest and gaussian the smoothest."
    )
    width_factor: Annotated[float, Search(0.5, 2.0, log=True)] = setting(
        1.0, "The kernel's width, as a multiple of the learned one. Wider is smoother.", ge=0.001, le=1000
    )
    ridge_factor: Annotated[float, Search(0.25, 4.0, log=True)] = setting(
        1.0, "The ridge λ, as a multiple of the learned one. More puts more down to noise.", ge=0.001, le=1000
    )
    variant: Literal["ridge", "paper"] = setting(
        "ridge", "'paper' passes exactly through every row (λ ≈ 0) and gives all features the same scale."
    )
    interval: float = setting(0.8, "The share of sales that should fall in the range.", ge=0.5, le=0.99)

    @property
    def capacity(self) -> int:
        return (self.window or WINDOW) if self.mode == "window" else (self.max_rows or _MAX_ROWS[self.mode])

    @model_validator(mode="before")
    @classmethod
    def _choose_window(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Take a window's size, or the paper's variant, as asking for window mode."""
        mode, window = given.get("mode", "auto"), given.get("window")
        if mode == "window" or (mode == "auto" and (window is not None or given.get("variant") == "paper")):
            return given | {"mode": "window", "window": WINDOW if window is None else window}
        return given

    def search_space(self) -> dict[str, Search]:
        if self.resumes:
            return {}
        idle = {"window": self.mode != "window", "ridge_factor": self.variant == "paper"}
        return {name: search for name, search in super().search_space().items() if not idle.get(name)}
