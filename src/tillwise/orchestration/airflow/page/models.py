"""The models: what serves, what waits for approval, their reports, and promotion and rollback."""

from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Depends, HTTPException, Response

from tillwise import workspace
from tillwise.errors import InputError, reading_stored
from tillwise.orchestration.airflow.page.access import FormDep, TurnDep, Visitor, VisitorDep
from tillwise.orchestration.airflow.page.approvals import waiting
from tillwise.orchestration.airflow.page.offers import SHOP_TITLE, title_of
from tillwise.orchestration.airflow.page.rendering import PRIVATE, go_to, render
from tillwise.pipeline.config.folders import load_config, model_names
from tillwise.pipeline.config.shop import SHOP, has_shop
from tillwise.pipeline.maintenance import model_status
from tillwise.pipeline.promotion import aliases
from tillwise.tracking.registry import Event, Registry
from tillwise.tracking.runs import Run, find_runs

router = APIRouter()
# `sandbox` gives a report an origin of its own, and no scripts, whoever wrote the file in MLflow.
_REPORT_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"


@dataclass(frozen=True)
class Card:
    model: str
    title: str
    question: str
    state: dict[str, Any]  # as `tillwise status --json` gives it
    scoring: Run | None  # the champion's latest
    damage: str  # the champion's, if its files show any

    def version(self, number: int) -> dict[str, Any]:
        return self.state["details"][str(number)]

    def run(self, number: int) -> Run | None:
        """Find the run that trained a version. One made by hand in MLflow may have none."""
        run_id = self.version(number)["run_id"]
        return Run.get(run_id) if run_id else None

    @property
    def had_earlier_champion(self) -> bool:
        return len(aliases.succession([Event(**event) for event in self.state["history"]])) > 1

    @property
    def registry_url(self) -> str:
        return f"{workspace.mlflow_url()}/#/models/{self.model}?workflowType=machine_learning"


def _card(visitor: Visitor, model: str) -> Card:
    config, registry = load_config(model), Registry(model)
    state, champion = model_status(registry), registry.champion()
    damage = registry.listed_damage(champion) if champion and champion.run_id else ""
    scorings = []
    if state["champion"] and visitor.may("read results", f"{model}_score"):
        scorings = find_runs(f"{model}_score", {"version": str(state["champion"])}, most=1)
    scoring = next(iter(scorings), None)
    return Card(model, title_of(model, config), config.spec.question, state, scoring, damage)


def _sees(visitor: Visitor, model: str) -> bool:
    return visitor.may("see", f"{model}_train") or visitor.may("see", f"{model}_score")


def _known(model: str) -> str:
    if model not in model_names():
        raise HTTPException(404, "There is no such model.")
    return model


@router.get("/")
def overview(visitor: VisitorDep, _: TurnDep) -> Response:
    cards, broken = [], []
    for model in (model for model in model_names() if _sees(visitor, model)):
        try:
            cards.append(_card(visitor, model))
        except InputError as error:  # one folder's mistake must not hide the others
            broken.append(str(error))
    cards.sort(key=lambda card: not card.state["versions"])
    shop = SHOP_TITLE if has_shop() and visitor.may("start", f"{SHOP}_train") else None
    return render("models", visitor=visitor, cards=cards, broken=broken, shop=shop, waiting=waiting(visitor))


@router.get("/models/{model}")
def details(model: str, visitor: VisitorDep, _: TurnDep) -> Response:
    if not _sees(visitor, _known(model)):
        visitor.require("see", f"{model}_train")
    approvals = [approval for approval in waiting(visitor) if approval.model == model]
    return render("model", visitor=visitor, card=_card(visitor, model), approvals=approvals)


def _promotes(model: str, visitor: VisitorDep) -> None:
    visitor.require("promote", f"{_known(model)}_train")


@router.post("/models/{model}/champion", dependencies=[Depends(_promotes)])
def change_champion(model: str, visitor: VisitorDep, form: FormDep, _: TurnDep) -> Response:
    """Promote the form's `version`, or with none roll back."""
    if not (why := str(form.get("why", "")).strip()):
        raise InputError("Give a reason. It is kept in the model's history.")
    # Otherwise a second click, or an old tab, would roll back a version that its user never saw.
    if form.get("champion") != str(Registry(model).champion_number()):
        raise HTTPException(
            409, "The champion has changed since this page was shown. Go back, and reload it."
        )
    if (version := form.get("version")) is None:
        aliases.rollback(model, why, visitor.name)
    elif str(version).isdecimal():
        aliases.promote(model, int(str(version)[:18]), why, visitor.name)
    else:
        raise InputError("Choose the version to promote.")
    return go_to("models", model)


@router.get("/models/{model}/{version}/report")
def report(model: str, version: int, visitor: VisitorDep, _: TurnDep) -> Response:
    visitor.require("read results", f"{_known(model)}_train")
    if not (run_id := Registry(model).version(version).run_id):
        raise HTTPException(404, "This version was not trained by Tillwise, so it has no report.")
    headers = PRIVATE | {"Content-Security-Policy": _REPORT_POLICY}
    with Run.get(run_id).open("report.html") as file, reading_stored():
        return Response(file.read_bytes(), headers=headers, media_type="text/html")
