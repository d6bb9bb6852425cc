"""A tagger with the default encoder, against transformers' pipeline on the whole of the same BERT."""

from collections.abc import Iterator

from transformers import AutoModelForTokenClassification, AutoTokenizer, pipeline

from benchmarks.harness import Race, timed
from tillwise.data.sample.shop import Shop
from tillwise.models.contract import Callbacks
from tillwise.models.entity_tagger.dataset import TaggerDataset
from tillwise.models.entity_tagger.settings import TaggerSettings
from tillwise.models.entity_tagger.trainer import TaggerTrainer

SINGLES, BATCH = 40, 640


def run() -> Iterator[Race]:
    settings = TaggerSettings(device="cpu", epochs=3)
    dataset = TaggerDataset.from_tables(TaggerDataset.sample(Shop()), settings)
    tagger = TaggerTrainer(dataset).fit(settings, Callbacks())
    texts = dataset.texts.drop_duplicates("text")
    # The peer's head is untrained, which does not change its time. It makes a span of every few tokens.
    bert = AutoModelForTokenClassification.from_pretrained(settings.encoder)
    tokenizer = AutoTokenizer.from_pretrained(settings.encoder)
    peer = pipeline(
        "token-classification", bert, tokenizer=tokenizer, aggregation_strategy="simple", device="cpu"
    )
    name = "transformers' token-classification pipeline"

    singles = [texts.iloc[[row]] for row in range(SINGLES)]
    ours, _ = timed(lambda: [tagger.predict("spans", {"texts": query}) for query in singles])
    theirs, _ = timed(lambda: [peer(query) for query in texts["text"].head(SINGLES)])
    yield Race("tagger_query", name, ours / SINGLES, theirs / SINGLES, "one query of the sample shop")

    batch = texts.head(BATCH)
    ours, _ = timed(lambda: tagger.predict("spans", {"texts": batch}), 2)
    theirs, _ = timed(lambda: peer(batch["text"].tolist(), batch_size=32), 2)
    yield Race("tagger_query", name, ours, theirs, f"{len(batch):,} different queries, in batches of 32")
