"""What a person sees of a draft before starting it: first rows, matched columns and what `check` finds."""

from typing import Any, Self

from pydantic import BaseModel

from tillwise.data.schema import Columns
from tillwise.pipeline.artifacts import ArtifactStore
from tillwise.pipeline.uploads import SHELF, Draft, keep_text, read_text


class Match(BaseModel):
    """One of our columns, and the header that the reader takes for it."""

    name: str
    help: str
    optional: bool
    header: str | None


class Preview(BaseModel):
    table: str
    rows: int
    headers: list[str]
    first_rows: list[list[str]]
    matches: list[Match]

    @property
    def choices(self) -> list[str]:
        """List what a column can be mapped to. A guess may be no header, as `Total / Quantity` is not."""
        return list(dict.fromkeys(filter(None, [*self.headers, *(match.header for match in self.matches)])))


class Review(BaseModel):
    previews: list[Preview] = []
    problems: list[str] = []  # with any, the run cannot start
    warnings: list[str] = []
    notes: list[str] = []
    values: dict[str, Any] = {}  # the draft's settings, in their own types

    @classmethod
    def find(cls, draft: Draft) -> Self | None:
        store = ArtifactStore()
        return cls.model_validate_json(read_text(store, _entry(draft))) if store.has(_entry(draft)) else None

    def save(self, draft: Draft) -> None:
        keep_text(ArtifactStore(), _entry(draft), self.model_dump_json())

    @property
    def columns(self) -> Columns:
        return {
            preview.table: {match.name: match.header for match in preview.matches if match.header}
            for preview in self.previews
        }


def _entry(draft: Draft) -> str:
    return f"{SHELF}/review-{draft.id}"
