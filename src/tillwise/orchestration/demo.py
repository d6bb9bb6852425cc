"""Runs every training DAG on the sample shop."""

from tillwise.orchestration.servers import Stack
from tillwise.pipeline.config import load_config, model_names
from tillwise.progress import Progress

# Nobody is there to approve a second demo, and a synthetic version never displaces a real one.
CONF = {"sample_shop": True, "promotion": "auto", "sample_scale": 0.5}


def train_samples(stack: Stack, progress: Progress) -> dict[str, tuple[bool, str]]:
    """For each model, whether it succeeded and where to look. Models that need an extra are left out."""
    airflow = stack.airflow
    models = [model for model in model_names() if load_config(model).spec.extra is None]
    runs = {model: airflow.trigger(f"{model}_train", CONF) for model in models}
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
