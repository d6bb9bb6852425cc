"""What entity_tagger takes, tunes and returns."""

from tillwise.data.schema import Column, Table
from tillwise.models.entity_tagger.settings import TaggerDataSettings, TaggerSettings
from tillwise.models.spec import Measure, Objective, Spec, Task


def _tagged(name: str, purpose: str, optional: bool = False) -> Table:
    columns = (Column("sentence", "id"), Column("token", "text", blanks=True), Column("tag", "text"))
    return Table(name, f"{purpose}, in CoNLL form with BIO or BIOES tags.", columns, optional, layout="conll")


LEXICON = Table(
    "lexicon",
    "Known words, one a line, such as brands and product names.",
    (Column("word", "text"), Column("label", "text", "Which list it is from.", optional=True, blanks=True)),
    optional=True,
    layout="words",
)
TEXTS = Table(
    "texts",
    "Queries, titles or descriptions.",
    (Column("text_id", "id"), Column("text", "text", blanks=True)),
)
SPANS = (
    Column("text_id", "id"),
    Column("start", "number", "The span's first character, counting from 0."),
    Column("end", "number", "One past its last character."),
    Column("text", "text", "The span as it was written."),
    Column("label", "text"),
    Column("confidence", "number", "The probability of the span's least certain tag."),
)

MEASURES = (
    Measure("f1", "overall match", ".1%"),
    Measure("precision", "tags that are right", ".1%"),
    Measure("recall", "entities found", ".1%"),
)

SPEC = Spec(
    title="Entity tagger",
    question="Which brands, products and other entities does this text name?",
    tables=(
        _tagged("train", "Texts to learn from"),
        _tagged("dev", "Texts to tune on", optional=True),
        _tagged("test", "Texts to measure on"),
        LEXICON,
    ),
    data_settings=TaggerDataSettings,
    settings=TaggerSettings,
    # `plain_head` is an ablation, so it is no simple baseline.
    objectives=(Objective("f1", "higher", "chance", simple_baselines=("dictionary",), measures=MEASURES),),
    baselines={
        "chance": "spans placed by chance",
        "dictionary": "a word list",
        "plain_head": "BERT with a plain head",
    },
    tasks=(Task("spans", (TEXTS,), SPANS),),
    trials=0,  # a trial is a whole training run, which takes minutes on a CPU
    extra="tagger",
)
