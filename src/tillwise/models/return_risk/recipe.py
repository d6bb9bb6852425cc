from tillwise.data.sample.returns import return_tables
from tillwise.data.sample.shop import Shop
from tillwise.models.contract import Context, Evaluation, Features, Metrics, Recipe, Tables, Trained
from tillwise.models.return_risk.dataset import Dataset, list_test, list_validations, prepare
from tillwise.models.return_risk.history import History
from tillwise.models.return_risk.list_baselines import list_baselines
from tillwise.models.return_risk.list_metrics import Exam, list_metrics
from tillwise.models.return_risk.predictor import ReturnRisk
from tillwise.models.return_risk.settings import DataSettings, ReturnSettings


class ReturnRiskRecipe(Recipe[DataSettings, ReturnSettings, ReturnRisk]):
    predictor = ReturnRisk

    def sample(self, shop: Shop) -> Tables:
        return return_tables(shop)

    def features(self, tables: Tables, settings: DataSettings) -> Features:
        return prepare(tables, settings)

    def validate(
        self, features: Features, settings: ReturnSettings, objective: str, context: Context
    ) -> Metrics:
        holdouts = list_validations(Dataset.of(features), settings)
        return list_metrics([Exam.of(holdout, settings) for holdout in holdouts], settings)

    def fit(self, features: Features, settings: ReturnSettings, context: Context) -> ReturnRisk:
        data = Dataset.of(features)
        return ReturnRisk(settings, History.of(data, data.cut(settings.test_share), settings.half_life_days))

    def refit(
        self, features: Features, settings: ReturnSettings, held_out: ReturnRisk, context: Context
    ) -> ReturnRisk:
        data = Dataset.of(features)
        return ReturnRisk(settings, History.of(data, data.end, settings.half_life_days))

    def test(
        self, features: Features, settings: ReturnSettings, held_out: ReturnRisk, context: Context
    ) -> Metrics:
        return list_metrics([Exam.of(list_test(Dataset.of(features), settings), settings)], settings)

    def evaluate(
        self, features: Features, trained: Trained[ReturnSettings, ReturnRisk], context: Context
    ) -> Evaluation:
        settings = trained.settings
        exam = Exam.of(list_test(Dataset.of(features), settings), settings)
        metrics = list_metrics([exam], settings)
        headline = f"Lists of 15 products held {metrics['recall_at_15']:.0%} of a customer's later returns."
        predictions = trained.held_out.lists(exam.customers.to_frame())
        return Evaluation(metrics, list_baselines(exam, settings), predictions, headline, [])

    def examples(self, features: Features) -> dict[str, Tables]:
        customers = features.frames["lines"][["customer_id"]].dropna().drop_duplicates().head(5)
        customers = customers.reset_index(drop=True)
        return {"lists": {"customers": customers}, "similar_customers": {"similar_to": customers}}


RECIPE = ReturnRiskRecipe()
