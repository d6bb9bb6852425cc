"""The graph's report: its chains and trade areas, what it holds, and the names that were linked."""

import pandas as pd

from tillwise.knowledge import drawings
from tillwise.knowledge.query import Graph, Node
from tillwise.report.blocks import Block, Grid, Section

_ROWS_SHOWN = 200


def headline(graph: Graph, merges: pd.DataFrame) -> str:
    facts, stores, branches, merchants, areas, pairs = graph.sql("""
        SELECT (SELECT count(*) FROM triples),
            (SELECT count(*) FROM nodes WHERE type = 'store'),
            count(*) FILTER (predicate = 'branch_of'),
            count(DISTINCT object) FILTER (predicate = 'branch_of'),
            count(DISTINCT object) FILTER (predicate = 'in_trade_area'),
            count(*) FILTER (predicate = 'near') // 2
        FROM edges""").iloc[0]
    return (
        f"The graph holds {facts:,} facts. Of its {stores:,} stores, {branches:,} belong to {merchants:,} "
        f"merchants. It has {areas:,} trade areas and {pairs:,} pairs of neighbouring stores, and "
        f"{len(merges):,} spellings were linked to another."
    )


def sections(graph: Graph, merges: pd.DataFrame) -> list[Section]:
    richest = graph.sql(
        "SELECT subject FROM triples WHERE subject_type = 'store' GROUP BY ALL "
        "ORDER BY count(DISTINCT predicate) DESC, count(*) DESC, subject LIMIT 1"
    )
    relations = graph.sql(
        "SELECT subject_type AS subject, predicate AS relation, object_type AS object, source, "
        "count(*) AS triples FROM edges GROUP BY ALL ORDER BY ALL"
    )
    return [
        Section("Chains and trade areas", _groups(graph)),
        Section(
            "One store's neighbourhood", [drawings.neighbourhood(graph, Node("store", richest.iloc[0, 0]))]
        ),
        Section("What the graph holds", [drawings.schema(graph), Grid.of("Relations", relations)]),
        Section("Linked names", _links(graph, merges)),
    ]


def _groups(graph: Graph) -> list[Block]:
    largest = (
        'SELECT e.object AS name, count(*) AS stores, min(a.object) AS "one of them" '
        "FROM edges e JOIN attributes a USING (subject_type, subject) "
        "WHERE e.predicate = $predicate AND a.predicate = 'name' "
        "GROUP BY ALL ORDER BY stores DESC, name LIMIT 10"
    )
    titles = {"branch_of": "The largest merchants", "in_trade_area": "The largest trade areas"}
    found = {title: graph.sql(largest, predicate=predicate) for predicate, title in titles.items()}
    return [Grid.of(title, rows) for title, rows in found.items() if len(rows)] or [
        "None were found. Give stores a merchant or a name, and a trade_area or coordinates."
    ]


def _links(graph: Graph, merges: pd.DataFrame) -> list[Block]:
    twins = graph.sql("""
        SELECT e.subject AS store, e.object AS other, a.object AS name, round(1000 * e.value) AS metres
        FROM edges e JOIN attributes a USING (subject_type, subject)
        WHERE e.predicate = 'possibly_same_as' AND a.predicate = 'name' AND e.subject < e.object
        ORDER BY ALL""")
    tables = {"Merges": merges, "Stores with one name at one spot, which may be one store": twins}
    return [
        f"{len(merges):,} spellings were linked, and merges.csv lists them all. Correct one with a row in "
        "the table aliases. Stores, products and customers keep their own ids and are never merged.",
        *(
            Grid.of(title, rows.head(_ROWS_SHOWN), f"{min(len(rows), _ROWS_SHOWN)} of {len(rows):,}.")
            for title, rows in tables.items()
            if len(rows)
        ),
    ]
