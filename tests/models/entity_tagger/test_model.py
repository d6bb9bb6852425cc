import shutil

import numpy as np
import pandas as pd
import pytest
from huggingface_hub import snapshot_download

from tillwise.models.contract import Callbacks
from tillwise.models.entity_tagger.dataset import TaggerDataset
from tillwise.models.entity_tagger.trainer import TaggerTrainer
from tillwise.models.stored import load_model, save_model


def spans(tagger, *texts):
    rows = pd.DataFrame({"text_id": [f"t{n}" for n in range(len(texts))], "text": texts}, dtype="str")
    return tagger.predict("spans", {"texts": rows})


def test_offsets_point_into_the_text_as_it_was_typed(tagger):
    found = spans(tagger, None, "  Cheap  RAIN JACKET by Ｗillow", " ", "hazel shirt in hazel")
    assert found.drop(columns="confidence").to_numpy().tolist() == [
        ["t1", 9, 20, "RAIN JACKET", "product"],
        ["t1", 24, 30, "Ｗillow", "brand"],
        ["t3", 0, 5, "hazel", "brand"],
        ["t3", 6, 11, "shirt", "product"],
        ["t3", 15, 20, "hazel", "colour"],
    ]
    assert found["confidence"].between(0.5, 1).all()


def test_a_repeated_text_gets_its_spans_each_time(tagger):
    found = spans(tagger, "alder boots", "jeans in red", "alder boots")
    assert (found["text_id"] + " " + found["text"]).tolist() == [
        "t0 alder",
        "t0 boots",
        "t1 jeans",
        "t1 red",
        "t2 alder",
        "t2 boots",
    ]


def test_a_text_longer_than_the_encoder_s_window_is_tagged_to_its_end(tagger):
    found = spans(tagger, "is the parka from rowan in stock ? " * 150)
    assert (found["text"] == "parka").sum() == 150


@pytest.mark.parametrize("texts", [(), (None,), ("free returns",)])
def test_no_spans_give_an_empty_frame_of_the_usual_types(tagger, texts):
    found = spans(tagger, *texts)
    assert found.dtypes.equals(spans(tagger, "alder boots").dtypes)
    assert found.empty


def test_a_fine_tuned_version_is_whole_without_the_encoder_s_folder(queries, quick, tmp_path):
    wanted = ["config.json", "model.safetensors", "tokenizer*"]
    folder = snapshot_download(quick.encoder, allow_patterns=wanted, local_dir=tmp_path / "encoder")
    settings = quick.model_copy(update={"encoder": str(folder), "fine_tune": True, "epochs": 2})
    dataset = TaggerDataset.from_tables(queries, settings)
    shutil.rmtree(folder)
    tuned = TaggerTrainer(dataset).fit(settings, Callbacks())
    save_model("entity_tagger", tuned, tmp_path / "version")
    reloaded = load_model("entity_tagger", tmp_path / "version")
    name = "encoder.layer.1.output.dense.weight"
    assert not np.array_equal(reloaded.encoder_data.weights[name], dataset.encoder.weights[name])
    found = spans(tuned, "alder navy boots")
    assert len(found) > 0
    pd.testing.assert_frame_equal(spans(reloaded, "alder navy boots"), found, check_exact=True)
