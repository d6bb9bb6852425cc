"""Finds the country of each store, and perhaps its region, from codes or names as people type them."""

import unicodedata
from dataclasses import dataclass, field
from functools import cache
from typing import Self

import holidays
import numpy as np
import pandas as pd
from holidays.registry import COUNTRIES

from tillwise.data.frames import Remarks
from tillwise.errors import InputError, closest
from tillwise.models.store_forecast.settings import OFF

# Beside the library's English names and ISO codes.
_OTHER_NAMES = {
    "AE": "UAE",
    "AT": "Österreich",
    "BE": "België, Belgique, Belgien",
    "BR": "Brasil",
    "CD": "Democratic Republic of the Congo",
    "CH": "Schweiz, Suisse, Svizzera",
    "CI": "Côte d'Ivoire",
    "CN": "中国, PRC, Mainland China, People's Republic of China",
    "CZ": "Czech Republic, Česko",
    "DE": "Deutschland, Allemagne, 德国",
    "DK": "Danmark",
    "ES": "España, Spanien",
    "FI": "Suomi",
    "FR": "Frankreich, 法国",
    "GB": "Great Britain, Britain, 英国",
    "GB-ENG": "England",
    "GB-NIR": "Northern Ireland",
    "GB-SCT": "Scotland",
    "GB-WLS": "Wales",
    "HK": "香港",
    "IE": "Éire, Republic of Ireland",
    "IT": "Italia, Italien",
    "JP": "日本",
    "KR": "Republic of Korea, Korea Republic of, 한국, 대한민국, 韩国",
    "NL": "Holland, Nederland, Niederlande",
    "NO": "Norge",
    "PL": "Polska, Polen",
    "RU": "Russian Federation, Россия",
    "SA": "KSA",
    "SE": "Sverige",
    "TR": "Türkiye",
    "TW": "台湾, 台灣",
    "US": "United States of America, 美国",
    "ZA": "RSA",
}
_FORMAT = "Give a name, or an ISO code such as US, DE or DE-BY."


@dataclass(frozen=True)
class Countries:
    """Whose holidays each store keeps, as a code such as DE or DE-BY. An empty code keeps none."""

    usual: str = ""  # of a store that `column` says nothing of
    column: str | None = None  # of `stores`
    codes: dict[str, str] = field(default_factory=dict)  # the column's values in training

    @classmethod
    def fit(cls, setting: str | None, stores: pd.DataFrame, remarks: Remarks) -> Self:
        """Read the setting `country`. Without it, a column of that name speaks as far as it is understood."""
        if setting == OFF:
            return cls()
        column = next((name for name in stores if name.casefold() == (setting or "country").casefold()), None)
        if column is not None:
            found = cls._of_column(stores[column], setting is not None, remarks)
        elif setting:
            found = cls(_require(setting, f"country is '{setting}', which is no column of stores and"))
        else:
            return cls()
        if codes := sorted({found.usual, *found.codes.values()} - {""}):
            source = f", by column '{column}' of stores" if column else ""
            remarks.note(f"Public holidays and shopping days are those of {', '.join(codes)}{source}.")
        return found

    @classmethod
    def _of_column(cls, values: pd.Series, named: bool, remarks: Remarks) -> Self:
        column, texts = str(values.name), values.dropna().astype("str")
        if named and texts.empty:
            raise InputError(f"country names '{column}', which is empty in every row of stores.")
        codes = {text: _of_cell(text, column) if named else country_code(text) for text in texts.unique()}
        if unknown := [text for text, code in codes.items() if not code]:
            remarks.note(
                f"Column '{column}' of stores has {len(unknown)} that name no known country, such as "
                f"'{unknown[0]}', so those stores get no holidays. {_FORMAT}"
            )
        if not any(codes.values()):
            return cls()
        # A store with no value is taken to be in the commonest country, but in none of its regions.
        countries = texts.map(codes).str[:2]
        return cls(countries[countries != ""].mode()[0], column, codes)

    @property
    def names(self) -> list[str]:
        return [self.column] if self.column else []

    def of(self, stores: pd.DataFrame) -> np.ndarray:
        """Give each store's code."""
        if self.column is None:
            return np.full(len(stores), self.usual)
        position, texts = pd.factorize(stores[self.column])  # a blank is at -1
        codes = [self.codes[text] if text in self.codes else _of_cell(text, self.column) for text in texts]
        return np.array([*codes, self.usual])[position]


def country_code(text: str) -> str:
    """Turn `de`, `Germany`, `DE-BY` or `Germany, Bayern` into an ISO code. It is empty for anything else."""
    if code := _countries().get(_key(text)):
        return code
    country, region = _split(text)
    return f"{country}-{code}" if country and (code := _regions(country).get(_key(region))) else ""


def _of_cell(text: str, column: str) -> str:
    return _require(text, f"Column '{column}' of stores has '{text}', which is")


def _require(text: str, opening: str) -> str:
    if code := country_code(text):
        return code
    if country := _split(text)[0]:
        regions = ", ".join(sorted(set(_regions(country).values()))) or "none"
        raise InputError(f"{opening} no region of {country}. Its regions are {regions}.")
    close = closest(_key(text), (name for name in _countries() if len(name) > 3))
    hint = f" Did you mean {_countries()[close]}?" if close else ""
    raise InputError(f"{opening} no country whose holidays are known. {_FORMAT}{hint}")


def _split(text: str) -> tuple[str, str]:
    """Give the code of the country before the first separator, if it is one, and the text after."""
    at = next((at for at, letter in enumerate(text) if letter in "-–_/,:"), len(text))
    return _countries().get(_key(text[:at]), "")[:2], text[at + 1 :]


@cache
def _countries() -> dict[str, str]:
    names = {name: each[1] for each in COUNTRIES.values() for name in each}
    names |= {name: code for code, text in _OTHER_NAMES.items() for name in text.split(", ")}
    return {_key(name): code for name, code in names.items()}


@cache
def _regions(country: str) -> dict[str, str]:
    calendar = holidays.country_holidays(country)
    names = calendar.subdivisions_aliases | {code: code for code in calendar.subdivisions}
    return {_key(name): code for name, code in names.items()}


def _key(text: str) -> str:
    """Drop case, accents, spaces and punctuation."""
    plain = unicodedata.normalize("NFKD", text).casefold().strip().removeprefix("the ").replace("&", "and")
    return "".join(letter for letter in plain if letter.isalnum())
