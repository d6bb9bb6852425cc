"""The demo: the training DAGs on the sample shop."""

from tillwise.models.kinds import BUILT_IN
from tillwise.orchestration.deploy.servers import Stack
from tillwise.pipeline.config.folders import load_config, model_names
from tillwise.progress import Progress

# Nobody is there to approve a second demo, and a synthetic version never displaces a real one.
DEMO_CONF = {"sample_shop": True, "promotion": "auto", "sample_scale": 0.5}


def train_samples(stack: Stack, progress: Progress) -> dict[str, tuple[bool, str]]:
    """Run the training DAGs but those of plugins and extras. Tell if each succeeded, and where to look."""
    airflow = stack.airflow
    configs = {model: load_config(model) for model in model_names()}
    models = [model for model, each in configs.items() if each.kind in BUILT_IN and not each.spec.extra]
    runs = {model: airflow.trigger(f"{model}_train", DEMO_CONF) for model in models}
    ended: dict[str, bool] = {}

    def all_ended() -> bool:
        for model in runs.keys() - ended.keys():
            if (state := airflow.state(runs[model])) in ("success", "failed"):
                ended[model] = state == "success"
        progress("Training the models on the sample shop", len(ended), len(runs))
        return len(ended) == len(runs)

    stack.processes.wait_until(all_ended, "the DAGs", pause=2)
    outcomes = {}
    for model, run in runs.items():
        if ended[model]:
            outcomes[model] = (
                True,
                airflow.call("GET", f"{run}/taskInstances/register/links")["extra_links"]["Report"],
            )
        else:
            outcomes[model] = False, f"{airflow.url}/{run.replace('dagRuns', 'runs')}"
    return outcomes
