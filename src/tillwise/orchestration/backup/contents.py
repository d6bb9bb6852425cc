"""What a backup leaves out, and what a restore must not replace."""

import sqlalchemy as sa

from tillwise.pipeline.clean import SHELVES

# A stack that has only been started, or asked for its status, has no row in any of these.
_WORK = ("runs", "registered_models", "dag_run", "connection", "variable")


def intermediates(store: str) -> tuple[str, ...]:
    """The folders beneath `store` that any run can make again."""
    return tuple(f"{store}/{shelf}/" for shelf in (*SHELVES, "drafts"))


def holds_work(database: sa.Connection) -> bool:
    tables = set(sa.inspect(database).get_table_names()).intersection(_WORK)
    return any(database.scalar(sa.select(1).select_from(sa.table(name)).limit(1)) for name in tables)
