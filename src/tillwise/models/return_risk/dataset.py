"""The purchases and attribute tables, and how they are split for tuning and testing."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks, among, limit_columns, require_columns, require_shared_ids
from tillwise.data.ledger.charges import names_of
from tillwise.data.ledger.conventions import Conventions
from tillwise.data.ledger.lines import baskets, buyers
from tillwise.data.ledger.schema import LINE_COLUMNS
from tillwise.data.sample.returns import return_tables
from tillwise.data.sample.shop import Shop
from tillwise.data.state import State
from tillwise.errors import InputError
from tillwise.models.contract import Dataset, Tables
from tillwise.models.return_risk.delay import known_returns
from tillwise.models.return_risk.leaks import find_leaks
from tillwise.models.return_risk.line_attributes import PREFIX, LineAttributes, shipping
from tillwise.models.return_risk.orders import read_purchases
from tillwise.models.return_risk.settings import FOLDS, DataSettings
from tillwise.preprocessing.attributes import sort_attributes

VALIDATION_SHARE = 1 / 4  # of the training lines
LEAST_RETURNS = 10
LEAST_RETURNS_BEFORE_WINDOW = 100  # a model of fewer says little of the one that will serve
ENOUGH_RETURNERS = 100  # in a test, whose count of returns is then good to about a tenth
MOST_TESTED = 0.6  # of the lines, in all windows
MOST_ATTRIBUTES = 100
Window = tuple[pd.Timestamp, pd.Timestamp]  # its start, and the moment after its end


@dataclass(frozen=True)
class ReturnRiskDataset(Dataset):
    """Order lines with their outcomes, and the attributes of customers and products."""

    lines: pd.DataFrame  # purchases in time order
    customers: pd.DataFrame
    products: pd.DataFrame
    end: pd.Timestamp  # returns are known up to here
    attributes: LineAttributes = field(default_factory=LineAttributes)
    conventions: Conventions = field(default_factory=Conventions)
    names: pd.DataFrame = field(default_factory=lambda: _names({}))  # key, id and name

    @classmethod
    def migrate(cls, state: State) -> State:
        return replace(state, frames=state.frames | {"names": _names({})})

    @classmethod
    def from_tables(cls, tables: Tables, settings: DataSettings) -> Self:
        remarks, names, returns = Remarks(), _names(tables), tables.get("returns")
        conventions = Conventions.of(
            tables["orders"],
            _names_of(names, "product_id"),
            settings.not_products,
            remarks,
            returns is not None,
        )
        purchases, end = read_purchases(
            tables["orders"],
            settings.return_delay_days,
            remarks,
            conventions,
            returns,
            settings.returned_values,
        )
        lines = purchases[[*LINE_COLUMNS, "returned_at"]].assign(basket=baskets(purchases))
        customers = _attribute_table(tables, "customers", lines["customer_id"], remarks)
        products = _attribute_table(tables, "products", lines["product_id"], remarks)
        products = products[~products["product_id"].isin(conventions.not_products)].reset_index(drop=True)
        given = [column for name in ("orders", "customers", "products") for column in tables.get(name, ())]
        require_columns("trust", settings.trust, "each of orders, customers and products", given)
        customers = _without_leaks(customers, "customers", lines, end, settings.trust, remarks)
        products = _without_leaks(products, "products", lines, end, settings.trust, remarks)
        attributes = LineAttributes.choose(purchases, lines, end, conventions, settings.trust, remarks)
        lines = lines.assign(**attributes.of(purchases), **shipping(purchases, lines, remarks))
        dataset = cls(lines, customers, products, end, attributes, conventions, names, remarks=remarks)
        _check_split(dataset, settings)
        return dataset

    @classmethod
    def sample(cls, shop: Shop) -> Tables:
        return return_tables(shop)

    def examples(self) -> dict[str, Tables]:
        lines = self.lines.dropna(subset="customer_id")
        customers = lines[["customer_id"]].drop_duplicates().head(5).reset_index(drop=True)
        orders = self.as_orders(lines.tail(8)).reset_index(drop=True)
        return {
            "lists": {"customers": customers},
            "lines": {"orders": orders},
            "similar_customers": {"similar_to": customers},
        }

    def as_orders(self, lines: pd.DataFrame) -> pd.DataFrame:
        """Give lines as they would come to be scored: with their attributes, and without their outcomes."""
        return lines[LINE_COLUMNS].assign(**{name: lines[PREFIX + name] for name in self.attributes.names})

    def names_of(self, key: str) -> pd.Series:
        """Give the names of the products, or of the customers, by id."""
        return _names_of(self.names, key)

    def before(self, moment: pd.Timestamp) -> pd.DataFrame:
        return self.lines.iloc[: self.lines["ordered_at"].searchsorted(moment)]

    def since(self, moment: pd.Timestamp) -> pd.DataFrame:
        return self.lines.iloc[self.lines["ordered_at"].searchsorted(moment) :]

    def between(self, start: pd.Timestamp, stop: pd.Timestamp) -> pd.DataFrame:
        return self.lines.iloc[len(self.before(start)) : len(self.before(stop))]

    def until(self, moment: pd.Timestamp) -> Self:
        """Give the data as an export at that moment would have had it."""
        lines = self.before(moment)
        returned_at = lines["returned_at"].where(known_returns(lines, moment))
        return replace(self, lines=lines.assign(returned_at=returned_at), end=moment)

    def cut(self, share: float) -> pd.Timestamp:
        """Find when the latest `share` of the lines begins. Lines of one moment stay together."""
        return (
            self.lines["ordered_at"].iloc[int(len(self.lines) * (1 - share))] if len(self.lines) else self.end
        )


@dataclass(frozen=True)
class Holdout:
    """What a list may learn from, and the returns that it should find."""

    known: ReturnRiskDataset
    returns: pd.DataFrame  # distinct customer_id and product_id


def time_holdout(data: ReturnRiskDataset, start: pd.Timestamp, stop: pd.Timestamp) -> Holdout:
    """Hold out the returns of the lines ordered between two moments."""
    return Holdout(data.until(start), _returned_pairs(data.between(start, stop)))


def paper_holdout(data: ReturnRiskDataset, fold: int, folds: int, seed: int) -> Holdout:
    """Hold out a random fold of the returned pairs (the paper's section 3.1).

    Their returned lines go whole, so that no purchase gives one away.
    """
    lines = data.lines
    pairs = _returned_pairs(lines).sort_values(["customer_id", "product_id"])
    held = pairs[np.random.default_rng(seed).permutation(len(pairs)) % folds == fold]
    returned = lines[lines["returned_at"].notna()]
    hidden = among(returned, held, list(held))
    return Holdout(replace(data, lines=lines.drop(returned.index[hidden])), held)


def windows_for_test(data: ReturnRiskDataset, settings: DataSettings) -> list[Window]:
    """Give the latest `test_share` of the lines, after as many earlier windows as a fair test needs.

    One customer who sends back a large order can decide a short test. The choice looks at no model, so all
    settings are tested alike.
    """
    starts = [data.cut(settings.test_share)]
    for count in range(2, min(settings.test_windows, int(MOST_TESTED / settings.test_share + 1e-9)) + 1):
        earlier = data.cut(count * settings.test_share)
        enough_before = known_returns(data.lines, earlier).sum() >= LEAST_RETURNS_BEFORE_WINDOW
        if not enough_before or _effective_returners(data.since(starts[0])) >= ENOUGH_RETURNERS:
            break
        starts = sorted({earlier, *starts})
    return list(pairwise([*starts, data.end]))


def _effective_returners(lines: pd.DataFrame) -> float:
    """Count the buyers who return as if all returned equally much (Kish's effective number)."""
    returns = np.bincount(buyers(lines), lines["returned_at"].notna())
    return float(returns.sum() ** 2 / max(np.sum(returns**2), 1))


def holdouts_for_test(data: ReturnRiskDataset, settings: DataSettings) -> list[Holdout]:
    """Hold out the returns on which lists are tested, as `split` says."""
    if settings.split == "time":
        return [time_holdout(data, *window) for window in windows_for_test(data, settings)]
    returns = data.lines["returned_at"].notna().groupby(data.lines["customer_id"]).transform("sum")
    return [paper_holdout(replace(data, lines=data.lines[returns > 2]), settings.fold, FOLDS, settings.seed)]


def holdouts_for_validation(data: ReturnRiskDataset, settings: DataSettings) -> list[Holdout]:
    """Make two holdouts within the training data, as few customers return on both sides of any one."""
    training = holdouts_for_test(data, settings)[0].known
    if settings.split == "paper":
        return [paper_holdout(training, fold, FOLDS - 1, settings.seed) for fold in (0, 1)]
    later = time_holdout(training, training.cut(VALIDATION_SHARE), training.end)
    rest = later.known
    return [later, time_holdout(rest, rest.cut(VALIDATION_SHARE / (1 - VALIDATION_SHARE)), rest.end)]


def _returned_pairs(lines: pd.DataFrame) -> pd.DataFrame:
    return lines.loc[lines["returned_at"].notna(), ["customer_id", "product_id"]].dropna().drop_duplicates()


def _names(tables: Tables) -> pd.DataFrame:
    """Collect the names of products and customers, from their own tables and else from the orders."""
    found = [pd.DataFrame(columns=["key", "id", "name"], dtype="str")]
    for key, own in (("product_id", "products"), ("customer_id", "customers")):
        for names in (names_of(tables[table], key) for table in (own, "orders") if table in tables):
            found.append(pd.DataFrame({"key": key, "id": names.index, "name": names.array}, dtype="str"))
    return pd.concat(found).drop_duplicates(["key", "id"], ignore_index=True)


def _names_of(names: pd.DataFrame, key: str) -> pd.Series:
    return names[names["key"] == key].set_index("id")["name"]


def _attribute_table(tables: Tables, name: str, ordered: pd.Series, remarks: Remarks) -> pd.DataFrame:
    """Give the ids and usable attributes of an optional table. `ordered` is its id column in the orders."""
    key = str(ordered.name)
    table = tables.get(name, pd.DataFrame({key: pd.Series(dtype="str")}))
    usable = sort_attributes(table, skip=[key])
    limit_columns(name, len(usable.numbers + usable.categories), MOST_ATTRIBUTES, "attributes", "Drop some.")
    require_shared_ids(table[key], name, ordered, "orders")
    remarks.note(*usable.notes(name))
    table = table.drop(columns=list(usable.ignored)).reset_index(drop=True)
    return table.astype(dict.fromkeys(usable.numbers, float))


def _without_leaks(
    table: pd.DataFrame, name: str, lines: pd.DataFrame, end: pd.Timestamp, trust: list[str], remarks: Remarks
) -> pd.DataFrame:
    """Leave out the attributes that give away the returns, but for those that the user trusts."""
    leaks = find_leaks(table, f"{name.removesuffix('s')}_id", lines, end)
    for column, why in leaks.items():
        remarks.note(
            f"Column '{column}' of {name} is used because trust names it, though {why}. If it was computed "
            "from them, the test scores are too good."
            if column in trust
            else f"Column '{column}' of {name} is not used: {why}, so it leaks the answer. If it was known "
            "before the orders, name it in the setting trust."
        )
    return table.drop(columns=[column for column in leaks if column not in trust])


def _check_split(data: ReturnRiskDataset, settings: DataSettings) -> None:
    """Refuse data that cannot be learnt from or tested on, and note a test that is weak."""
    cut = data.cut(settings.test_share)
    if cut == data.lines["ordered_at"].iloc[0]:
        raise InputError(
            f"Nearly every line of orders has the same ordered_at, {cut}, so there are no earlier orders to "
            "learn from. Give each line the date of its order."
        )
    if (known := known_returns(data.lines, cut).sum()) < LEAST_RETURNS:
        raise InputError(
            f"orders has only {known} returns known before {cut:%Y-%m-%d}, when the test period begins, and "
            f"training needs {LEAST_RETURNS}. Give a longer history."
        )
    if data.since(cut)["returned_at"].isna().all():
        raise InputError(
            f"No line ordered since {cut:%Y-%m-%d}, when the test period begins, has come back. Raise "
            "test_share, or leave out the latest orders if their returns are not in yet."
        )
    if len(windows := windows_for_test(data, settings)) > 1:
        data.remarks.note(
            f"Too few customers have returns since {cut:%Y-%m-%d}, so the test has {len(windows)} windows, "
            f"from {windows[0][0]:%Y-%m-%d}. Each is scored by a model fitted on what came before it."
        )
    _check_lists(holdouts_for_test(data, settings), settings, data.remarks)


def _check_lists(tests: list[Holdout], settings: DataSettings, remarks: Remarks) -> None:
    sides = [
        (_returned_pairs(test.known.lines)["customer_id"], test.returns["customer_id"]) for test in tests
    ]
    if all(earlier.empty or later.empty for earlier, later in sides):
        if settings.split == "paper":
            raise InputError("split=paper needs more customers with over two returns. Use split=time.")
        remarks.note(
            "Lists cannot be tested without returns that have a customer_id both before and in the test "
            "period. Check the customer_id column if you need lists."
        )
    elif not any(later.isin(earlier).any() for earlier, later in sides):
        remarks.note(
            "No customer has returns on both sides of the split, so lists are tested on first returns."
        )


DATASET = ReturnRiskDataset
