from tillwise.data.sample.queries import query_tables
from tillwise.data.sample.shop import Shop
from tillwise.models.contract import Context, Evaluation, Features, Metrics, Recipe, Tables, Trained
from tillwise.models.entity_tagger import figures
from tillwise.models.entity_tagger.corpus import with_texts
from tillwise.models.entity_tagger.dataset import TRAINING, VALIDATION, Dataset, prepare
from tillwise.models.entity_tagger.dictionary import look_up
from tillwise.models.entity_tagger.metrics import compare, scores, span_metrics
from tillwise.models.entity_tagger.predictor import Tagger
from tillwise.models.entity_tagger.settings import TaggerDataSettings, TaggerSettings
from tillwise.models.entity_tagger.training import tag, train, train_onward


class TaggerRecipe(Recipe[TaggerDataSettings, TaggerSettings, Tagger]):
    def sample(self, shop: Shop) -> Tables:
        return query_tables(shop)

    def features(self, tables: Tables, settings: TaggerDataSettings) -> Features:
        return prepare(tables, settings)

    def validate(
        self, features: Features, settings: TaggerSettings, objective: str, context: Context
    ) -> Metrics:
        data = Dataset.of(features)
        validation = data.only(*VALIDATION)
        return span_metrics(
            tag(train(data.only("train"), validation, settings, context), validation), validation.spans
        )

    def fit(self, features: Features, settings: TaggerSettings, context: Context) -> Tagger:
        data = Dataset.of(features)
        return train(data.only(*TRAINING), data.only("dev"), settings, context)

    def refit(
        self, features: Features, settings: TaggerSettings, held_out: Tagger, context: Context
    ) -> Tagger:
        return train_onward(held_out, Dataset.of(features), settings, context)

    def test(
        self, features: Features, settings: TaggerSettings, held_out: Tagger, context: Context
    ) -> Metrics:
        test = Dataset.of(features).only("test")
        return span_metrics(tag(held_out, test), test.spans)

    def evaluate(
        self, features: Features, trained: Trained[TaggerSettings, Tagger], context: Context
    ) -> Evaluation:
        data = Dataset.of(features)
        training, test = data.only(*TRAINING), data.only("test")
        plain = train(training, data.only(), trained.settings, Context(progress=context.progress), plain=True)
        baselines = {
            "dictionary": span_metrics(look_up(training, test), test.spans),
            "plain_head": span_metrics(tag(plain, test), test.spans),
        }
        compared = compare(tag(trained.held_out, test), test.spans)
        predictions = with_texts(compared, data.texts)
        taught = set(with_texts(training.spans, data.texts)["text"].str.lower())
        metrics = scores(compared)
        return Evaluation(
            metrics,
            baselines,
            predictions,
            figures.headline(metrics, baselines["dictionary"], compared),
            figures.sections(predictions.assign(row=compared["row"]), data.texts, taught),
        )

    def examples(self, features: Features) -> dict[str, Tables]:
        texts = features.frames["texts"].iloc[features.frames["spans"]["row"].unique()[:5]]
        return {"spans": {"texts": texts[["text_id", "text"]].reset_index(drop=True)}}


RECIPE = TaggerRecipe()
