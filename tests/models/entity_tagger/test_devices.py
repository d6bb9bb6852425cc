"""On a fake GPU, which checks where tensors are but none of CUDA's own kernels."""

import os
import subprocess
import sys

import pandas as pd
import pytest

from tests.models.fake_cuda import fake_gpu
from tillwise.models.contract import Callbacks
from tillwise.models.entity_tagger.dataset import TaggerDataset
from tillwise.models.entity_tagger.trainer import TaggerTrainer


@pytest.fixture(scope="module")
def few_queries(queries):
    """Every call costs more on the fake GPU, and three batches make each of them."""
    sentences = {name: queries[name]["sentence"] for name in ("train", "dev", "test")}
    return queries | {name: queries[name][ids.isin(ids.unique()[:70])] for name, ids in sentences.items()}


@pytest.fixture(scope="module")
def dataset(few_queries, quick):
    return TaggerDataset.from_tables(few_queries, quick)


@pytest.mark.parametrize("fine_tune", [True, False])
def test_a_gpu_trains_the_tagger_that_a_cpu_does(dataset, quick, fine_tune):
    settings, trainer = quick.model_copy(update={"epochs": 1, "fine_tune": fine_tune}), TaggerTrainer(dataset)
    expected = trainer.fit(settings.model_copy(update={"device": "cpu"}), Callbacks())
    with fake_gpu():
        tagger = trainer.fit(settings, Callbacks())
    assert (tagger.device, tagger.fine_tuned) == ("cuda", fine_tune)
    found, wanted = (each.predict("spans", {"texts": dataset.texts.head(40)}) for each in (tagger, expected))
    assert len(wanted) > 10
    pd.testing.assert_frame_equal(found, wanted, atol=1e-3)


def test_features_and_a_whole_trial_stay_on_the_gpu(few_queries, quick):
    settings = quick.model_copy(update={"epochs": 1})
    with fake_gpu() as gpu:
        TaggerTrainer(TaggerDataset.from_tables(few_queries, settings)).validate(settings, "f1", Callbacks())
    assert {"linear", "gru"} <= gpu.on_gpu - gpu.on_cpu


def test_the_encoder_takes_no_kernels_from_a_hub(tagger):
    assert not tagger.encoder.model.use_kernels


def test_features_go_to_the_gpu_queue_only_where_they_use_a_gpu(tmp_path):
    code = "from tillwise.orchestration.airflow.dags import all_dags\n"
    code += "steps = [dag.task_dict['features'] for dag in all_dags() if 'features' in dag.task_dict]\n"
    code += "print(*(step.dag_id for step in steps if step.queue == 'gpu'))"
    environment = os.environ | {"TILLWISE_GPU_QUEUE": "gpu", "AIRFLOW_HOME": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.splitlines()[-1] == "entity_tagger_train"
