"""Asks a person whether a version shall serve, and withdraws the request once no answer could count."""

from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import BaseOperator, BaseSensorOperator, Context, PokeReturnValue, SkipMixin
from airflow.sdk.exceptions import AirflowSkipException

from tillwise.errors import InputError
from tillwise.orchestration.airflow.ending import excuse, task_states
from tillwise.orchestration.airflow.step import ReportLink, RunLink, fail, log
from tillwise.report import markdown

# The seconds between two looks at a waiting request: a tenth of its age, within these bounds.
SOONEST, LATEST = 10, 120


def approval_tasks(model: str, registered_by: str, links_from: str, suffix: str = "") -> list[BaseOperator]:
    """Make the task that asks and the one that withdraws. They run side by side; either ends the other."""
    approve, withdraw = f"approve{suffix}", f"withdraw{suffix}"
    shared: dict[str, Any] = {"model": model, "registered_by": registered_by}
    return [
        Approval(task_id=approve, partner=withdraw, links_from=links_from, **shared),
        Withdrawal(task_id=withdraw, partner=approve, **shared),
    ]


class _Request(SkipMixin):
    """What the two tasks share."""

    model: str
    registered_by: str
    partner: str

    def registered(self, context: Context) -> dict[str, Any]:
        """Give what the registering task returned, or skip this one if there is nothing to approve."""
        excuse(context, [context["ti"].task_id, self.partner])
        registered = context["ti"].xcom_pull(self.registered_by)
        if not registered["awaits_approval"]:
            raise AirflowSkipException(
                f"There is nothing to approve; the log of {self.registered_by} says why."
            )
        return registered

    def end_partner(self, context: Context, outcome: str) -> None:
        log.info("%s", outcome)
        context["ti"].xcom_push("outcome", outcome)
        if task_states(context).get(self.partner) in ("awaiting_input", "up_for_reschedule"):
            self.skip(context["ti"], [context["dag"].get_task(self.partner)])


class Approval(ApprovalOperator, _Request):
    operator_extra_links = (RunLink(), ReportLink())

    def __init__(
        self, *, model: str, registered_by: str, partner: str, links_from: str, **others: Any
    ) -> None:
        super().__init__(subject="Promote the challenger?", **others)
        self.model, self.registered_by, self.partner = model, registered_by, partner
        self.links_from = links_from

    def execute(self, context: Context) -> None:
        registered = self.registered(context)
        from tillwise.pipeline.job import Job
        from tillwise.pipeline.promotion.aliases import withdraw
        from tillwise.pipeline.promotion.register import judged_record
        from tillwise.pipeline.training.baselines import standings
        from tillwise.pipeline.training.report import alerts

        if withdrawn := withdraw(self.model, registered["version"]):
            raise AirflowSkipException(withdrawn)
        job = Job.load(registered["job"])
        record = judged_record(job, registered["version"])
        assert record.verdict
        # It names no champion, since that may change while it waits, and Airflow never updates a request.
        self.subject = f"Promote version {registered['version']} of {job.model}?"
        verdict, warnings = record.verdict, map(markdown.literal, alerts(record))
        self.body = "\n\n".join(
            [
                markdown.literal(verdict.advice),
                *map(markdown.table, verdict.beside_champion),
                *(f"**{warning}**" for warning in warnings),
                *map(markdown.literal, [record.headline, *standings(record)]),
                "\n".join(f"- {markdown.literal(reason)}" for reason in verdict.reasons),
                f"[Report]({job.run.report_url}) · [MLflow run]({job.run.url})",
            ]
        )
        super().execute(context)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> None:
        from tillwise.pipeline.promotion.aliases import decide

        answer = super().execute_complete(context, event)
        approved = answer["chosen_options"] == [self.APPROVE]
        version = context["ti"].xcom_pull(self.registered_by)["version"]
        try:
            outcome, carried_out = decide(self.model, version, approved, answer["responded_by_user"]["name"])
        except InputError as error:  # a retry would only ask again
            outcome, carried_out = str(error), False
        if not carried_out:
            fail(context, outcome)
        self.end_partner(context, outcome)


class Withdrawal(BaseSensorOperator, _Request):
    """Watches the registry, which can change with no word to Airflow. It holds no worker between looks."""

    def __init__(self, *, model: str, registered_by: str, partner: str, **others: Any) -> None:
        # A request may wait for weeks, and must outlast a restart of MLflow. A look that fails is logged.
        super().__init__(mode="reschedule", timeout=timedelta(days=3650), silent_fail=True, **others)
        self.model, self.registered_by, self.partner = model, registered_by, partner

    def execute(self, context: Context) -> None:
        self.version = self.registered(context)["version"]
        self.end_partner(context, super().execute(context))

    def poke(self, context: Context) -> PokeReturnValue:
        state = task_states(context)[self.partner]
        if state in ("success", "failed", "skipped"):
            raise AirflowSkipException("The request no longer waits.")
        if state != "awaiting_input":  # it is being asked, or its answer is being carried out
            self.poke_interval = 3
            return PokeReturnValue(False)
        now = datetime.now(UTC)
        age = now - (context["ti"].get_first_reschedule_date(context) or now)
        self.poke_interval = min(max(age.total_seconds() / 10, SOONEST), LATEST)
        from tillwise.pipeline.promotion.aliases import withdraw

        withdrawn = withdraw(self.model, self.version)
        return PokeReturnValue(bool(withdrawn), withdrawn)
