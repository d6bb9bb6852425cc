"""What the rest of a table says about a column that could be read in two ways."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property


@dataclass
class Style:
    """The `set_` fields are the user's word. The `shown_` ones look at every column, when first asked."""

    separator: str
    set_decimal_mark: str | None
    set_date_order: str | None
    shown_decimal_mark: Callable[[], str | None]
    shown_date_orders: Callable[[], set[str]]

    @cached_property
    def decimal_mark(self) -> str | None:
        return self.set_decimal_mark or self.shown_decimal_mark()

    @cached_property
    def date_orders(self) -> set[str]:
        return {self.set_date_order} if self.set_date_order else self.shown_date_orders()
