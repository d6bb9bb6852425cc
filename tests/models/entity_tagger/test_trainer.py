import numpy as np
import pytest

from tillwise.data.read import read_frame, read_table
from tillwise.data.sample.shop import BRANDS, Shop
from tillwise.models.contract import Callbacks, Trained
from tillwise.models.entity_tagger.dataset import TaggerDataset
from tillwise.models.entity_tagger.evaluation import compare
from tillwise.models.entity_tagger.spec import SPEC
from tillwise.models.entity_tagger.text import with_texts
from tillwise.models.entity_tagger.trainer import TaggerTrainer
from tillwise.models.noise import paired_margin


def evaluate(dataset, settings, tagger):
    return TaggerTrainer(dataset).evaluate(Trained(settings, tagger, tagger), Callbacks())


def test_it_beats_the_dictionary_and_its_metrics_follow_from_its_predictions(query_dataset, quick, tagger):
    result = evaluate(query_dataset, quick, tagger)
    assert result.metrics["f1"] > max(0.95, result.baselines["dictionary"]["f1"])
    assert result.baselines["dictionary"]["f1"] > 0.75
    assert 0 < result.baselines["chance"]["f1"] < 0.5
    rows = result.predictions
    assert result.metrics["precision"] == rows["actual"][rows["predicted"]].mean()
    assert result.metrics["recall"] == rows["predicted"][rows["actual"]].mean()
    tested = TaggerTrainer(query_dataset).test(quick, tagger, Callbacks())
    assert tested == (result.metrics, result.replicates["model"])
    noise = paired_margin(tested.replicates, result.replicates["dictionary"], "f1")
    assert 0 < noise < result.metrics["f1"] - result.baselines["dictionary"]["f1"]
    assert result.headline.endswith("right.")


def test_shuffled_tags_earn_no_lead(quick):
    sample = TaggerDataset.sample(Shop(scale=0.2))
    tables = {table.name: read_frame(sample[table.name], table.name, table).frame for table in SPEC.tables}
    for name in ("train", "dev", "test"):
        tables[name]["tag"] = np.random.default_rng(0).permutation(tables[name]["tag"])
    dataset = TaggerDataset.from_tables(tables, quick)
    result = evaluate(dataset, quick, TaggerTrainer(dataset).fit(quick, Callbacks()))
    noise = paired_margin(result.replicates["model"], result.replicates["chance"], "f1")
    assert result.metrics["f1"] - result.baselines["chance"]["f1"] <= noise
    assert result.headline.startswith("Nothing was found")


def test_without_dev_a_sweep_validates_on_texts_that_it_does_not_train_on(queries, quick):
    dataset = TaggerDataset.from_tables({name: queries[name] for name in ("train", "test")}, quick)
    trained_on, spare = (
        {passage.text for passage in dataset.split(split).passages} for split in ("train", "spare")
    )
    assert not trained_on & spare
    assert len(spare) == pytest.approx(0.1 * len(trained_on | spare), abs=2)
    steps = []
    metrics = TaggerTrainer(dataset).validate(
        quick, "f1", Callbacks(checkpoint=lambda _, value: steps.append(value))
    )
    assert steps[-1] == metrics["f1"] > 0.8


def test_it_beats_the_plain_head_on_real_chinese_titles(real_data, quick):
    def read(name):
        return read_table(str(real_data / "ner_ecommerce_zh" / f"{name}.conll.gz"), SPEC.tables[0]).frame

    settings = quick.model_copy(update={"epochs": 4})
    dataset = TaggerDataset.from_tables({"train": read("train").head(40_000), "test": read("dev")}, settings)
    result = evaluate(dataset, settings, TaggerTrainer(dataset).fit(settings, Callbacks()))
    assert result.metrics["f1"] > max(0.55, result.baselines["plain_head"]["f1"] + 0.1)


def test_it_finds_new_brands_after_training_on_a_few_that_repeat(queries, quick):
    train = queries["train"]
    rare = train["tag"].eq("B-brand") & ~train["token"].str.title().isin(BRANDS)
    repeating = train[~rare.groupby(train["sentence"]).transform("any")]
    dataset = TaggerDataset.from_tables({"train": repeating, "test": queries["test"]}, quick)
    tagger, test = TaggerTrainer(dataset).fit(quick, Callbacks()), dataset.split("test")
    rows = with_texts(
        compare(tagger.spans(list(map(tagger.instance, test.passages))), test.spans), dataset.texts
    )
    new = rows[rows["actual"] & rows["label"].eq("brand") & ~rows["text"].str.title().isin(BRANDS)]
    assert len(new) > 10 and new["predicted"].mean() > 0.7


def test_only_the_refit_learns_the_test_s_entities_and_fit_all_equals_it(query_dataset, quick):
    trainer, settings, curves = TaggerTrainer(query_dataset), quick.model_copy(update={"epochs": 2}), []
    tested, texts = trainer.fit(settings, Callbacks()), {"texts": query_dataset.texts.head(10)}
    before = tested.predict("spans", texts)
    final = trainer.refit(settings, tested, Callbacks())
    assert len(before) and tested.predict("spans", texts).equals(before)
    assert set(final.lexicon.entries["word"]) > set(tested.lexicon.entries["word"])
    direct = trainer.fit_all(settings, Callbacks(curve=lambda _, values: curves.append(set(values))))
    assert set.union(*curves) == {"train_loss"}  # it scores no dev
    np.testing.assert_equal(direct.head_weights, final.head_weights)
