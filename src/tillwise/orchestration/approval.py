"""The task in which a person approves or rejects a challenger. It holds no worker while it waits."""

from typing import Any

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowSkipException

from tillwise.orchestration.step import ReportLink, RunLink, job_of, log
from tillwise.report import markdown


class Approval(ApprovalOperator):
    operator_extra_links = (RunLink(), ReportLink())

    def __init__(self, *, links_from: str, **others: Any) -> None:
        super().__init__(subject="Promote the challenger?", **others)
        self.links_from = links_from

    def execute(self, context: Context) -> None:
        registered = context["ti"].xcom_pull("register")
        if not registered["awaits_approval"]:
            raise AirflowSkipException("There is nothing to approve; the log of register says why.")
        from tillwise.pipeline.register import judged_record
        from tillwise.pipeline.summary import alerts, comparisons, standings

        job = job_of(context)
        record = judged_record(job, registered["version"])
        assert record.verdict
        self.subject = (
            f"Replace version {record.verdict.champion} of {job.model} with {registered['version']}?"
        )
        self.body = "\n\n".join(
            [
                *map(markdown.literal, [*alerts(record), record.headline, *standings(record)]),
                *map(markdown.table, comparisons(record, most_metrics=4)),
                "\n".join(f"- {markdown.literal(reason)}" for reason in record.verdict.reasons),
                f"[Report]({job.run.report_url}) · [MLflow run]({job.run.url})",
            ]
        )
        super().execute(context)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> None:
        from tillwise.pipeline.lifecycle import decide

        answer = super().execute_complete(context, event)
        approved = answer["chosen_options"] == [self.APPROVE]
        model = context["dag"].dag_id.removesuffix("_train")
        version = context["ti"].xcom_pull("register")["version"]
        outcome, carried_out = decide(model, version, approved, answer["responded_by_user"]["name"])
        if not carried_out:
            raise AirflowSkipException(outcome)
        log.info("%s", outcome)
