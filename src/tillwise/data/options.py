"""Settings that settle what a file leaves open."""

from typing import Literal

from tillwise.settings import Options, setting


class ReadOptions(Options):
    date_order: Literal["auto", "dmy", "mdy"] = setting(
        "auto", "Whether 03/04/2024 starts with the day or the month."
    )
