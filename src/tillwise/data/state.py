"""Saves any dataclass as plain data: Parquet, npz and JSON. Nothing is pickled.

A field's type says where it goes:

| Type | Stored as |
|---|---|
| `DataFrame` | `NAME.parquet`, without its index |
| `ndarray` | `NAME` in `arrays.npz` |
| `dict[str, ndarray]` | `NAME.KEY` in `arrays.npz` |
| `dict[str, State]` | the frames and arrays of each as `NAME.KEY.ITS_NAME`, and its facts beneath `NAME` |
| a dataclass | its own fields, with their facts beneath `NAME` |
| any other | `NAME` in `facts.json`, checked by pydantic as it loads |

A field's name is thus part of the stored format. To rename one, keep the old name with `Stored`.
"""

import json
from collections.abc import Iterator
from dataclasses import MISSING, Field, asdict, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
import pandas as pd
from pydantic import BaseModel, TypeAdapter

from tillwise.errors import reading_stored

T = TypeVar("T")
Arrays = dict[str, np.ndarray]
_VERSION_FILE = "format.json"


@dataclass(frozen=True)
class Stored:
    """Says how a field is stored, as in `Annotated[np.ndarray, Stored("log_sales")]`."""

    name: str | None = None  # in place of the field's own
    prefix: str = ""  # of a dataclass: goes before the names of its frames and arrays
    inline: bool = False  # of a dataclass: its facts stand beside its owner's, not beneath its name
    as_frame: bool = False  # of a dataclass whose fields are of one length: they are one frame's columns


@dataclass
class State:
    """An object as it is stored. Names must be fit for file names."""

    frames: dict[str, pd.DataFrame] = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    version: int = 1  # of the format

    @classmethod
    def of(cls, instance: Any, version: int = 1) -> Self:
        """Take a dataclass apart."""
        state = cls(version=version)
        state._put(instance, state.facts, "")
        return state

    def build(self, kind: type[T]) -> T:
        """Put a dataclass together again. A fact that is absent takes its field's default."""
        return self._get(kind, self.facts, "")

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, frame in self.frames.items():
            frame.to_parquet(folder / f"{name}.parquet", index=False)
        np.savez(folder / "arrays.npz", allow_pickle=False, **self.arrays)
        (folder / "facts.json").write_text(json.dumps(self.facts), encoding="utf-8")
        if self.version > 1:  # the first format has no such file
            (folder / _VERSION_FILE).write_text(json.dumps(self.version), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        stamp = folder / _VERSION_FILE
        with reading_stored(), np.load(folder / "arrays.npz", allow_pickle=False) as arrays:
            return cls(
                {path.stem: pd.read_parquet(path) for path in sorted(folder.glob("*.parquet"))},
                dict(arrays),
                json.loads((folder / "facts.json").read_bytes()),
                json.loads(stamp.read_bytes()) if stamp.exists() else 1,
            )

    def _put(self, instance: Any, facts: dict[str, Any], prefix: str) -> None:
        for each, hint, name, stored in _fields(type(instance)):
            value = getattr(instance, each.name)
            if hint is pd.DataFrame:
                _add(self.frames, prefix + name, value)
            elif hint is np.ndarray:
                _add(self.arrays, prefix + name, value)
            elif hint == Arrays:
                for key, array in value.items():
                    _add(self.arrays, f"{prefix}{name}.{key}", array)
            elif hint == dict[str, State]:
                _add(facts, name, {key: inner.facts for key, inner in value.items()})
                for key, inner in value.items():
                    self.frames |= {f"{prefix}{name}.{key}.{k}": v for k, v in inner.frames.items()}
                    self.arrays |= {f"{prefix}{name}.{key}.{k}": v for k, v in inner.arrays.items()}
            elif stored.as_frame:
                columns = {column: getattr(value, inner.name) for inner, _, column, _ in _fields(hint)}
                _add(self.frames, prefix + name, pd.DataFrame(columns))
            elif is_dataclass(hint):
                self._put(value, nested := facts if stored.inline else {}, prefix + stored.prefix)
                if nested and not stored.inline:
                    _add(facts, name, nested)
            elif not (value is None and each.default is None):
                _add(facts, name, json.loads(json.dumps(value, default=_plain)))

    def _get(self, kind: Any, facts: dict[str, Any], prefix: str) -> Any:
        values: dict[str, Any] = {}
        for each, hint, name, stored in _fields(kind):
            if hint is pd.DataFrame:
                values[each.name] = self.frames[prefix + name]
            elif hint is np.ndarray:
                values[each.name] = self.arrays[prefix + name]
            elif hint == Arrays:
                values[each.name] = _under(f"{prefix}{name}.", self.arrays)
            elif hint == dict[str, State]:
                starts = {key: f"{prefix}{name}.{key}." for key in facts[name]}
                values[each.name] = {
                    key: State(_under(start, self.frames), _under(start, self.arrays), facts[name][key])
                    for key, start in starts.items()
                }
            elif stored.as_frame:
                values[each.name] = _from_frame(hint, self.frames[prefix + name])
            elif is_dataclass(hint):
                nested = facts if stored.inline else facts.get(name, {})
                values[each.name] = self._get(hint, nested, prefix + stored.prefix)
            elif name in facts or (each.default is MISSING and each.default_factory is MISSING):
                parse = pd.Timestamp if hint is pd.Timestamp else TypeAdapter(hint).validate_python
                values[each.name] = parse(facts[name])
        return kind(**values)


def _fields(kind: Any) -> Iterator[tuple[Field[Any], Any, str, Stored]]:
    """Return each field with its type, its stored name and how it is stored."""
    hints = get_type_hints(kind, include_extras=True)
    for each in fields(kind):
        hint = hints[each.name]
        hint, *marks = get_args(hint) if get_origin(hint) is Annotated else (hint,)
        stored = next((mark for mark in marks if isinstance(mark, Stored)), Stored())
        yield each, hint, stored.name or each.name, stored


def _under(start: str, shelf: dict[str, T]) -> dict[str, T]:
    return {name.removeprefix(start): value for name, value in shelf.items() if name.startswith(start)}


def _add(shelf: dict[str, Any], name: str, value: Any) -> None:
    """Put a value under its stored name. Two fields may share a name only if they share a value."""
    held = shelf.setdefault(name, value)
    if held is not value and (isinstance(value, np.ndarray | pd.DataFrame) or held != value):
        raise TypeError(f"Two fields are stored as '{name}'. Give one another name, or a prefix.")


def _from_frame(kind: Any, frame: pd.DataFrame) -> Any:
    return kind(
        **{
            each.name: frame[name].to_numpy() if hint is np.ndarray else frame[name].tolist()
            for each, hint, name, _ in _fields(kind)
        }
    )


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, pd.Timestamp):
        return value.isoformat()
    return value.item() if isinstance(value, np.generic) else asdict(value)
