"""One timed fit of each network on the sample shop, for `benchmarks.gpu`."""

import copy
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

from tillwise.data.read import read_frame
from tillwise.data.sample.shop import Shop
from tillwise.models.contract import Callbacks
from tillwise.models.entity_tagger.trainer import TaggerTrainer
from tillwise.models.kinds import dataset_class, spec_of
from tillwise.models.networks import CPU, seeded
from tillwise.models.store_forecast.evaluation import actuals, errors, origins_of
from tillwise.models.store_forecast.members.gcn_lstm import GraphLstm
from tillwise.models.store_forecast.members.history import History
from tillwise.models.store_forecast.members.member import Fitting
from tillwise.models.store_forecast.network.forecasts import mean_at
from tillwise.models.store_forecast.network.windows import Windows
from tillwise.settings import pick

FORECASTER_SCALE = 25  # of the sample shop, for an epoch as long as any can be
TAGGER_EPOCHS = 4  # as many as two cores can fine-tune in the time


@dataclass(frozen=True)
class Trial:
    device: str
    epoch_seconds: float  # with its validation
    metric: str  # on the test rows, scored on a CPU
    value: float
    higher_is_better: bool
    answer_gap: float  # between the same weights on the device and on a CPU, as a share of the answer


class EpochClock:
    """A `curve` callback that times from one epoch's end to the next, and so leaves out the warm-up."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def __call__(self, *_: object) -> None:
        self.ends.append(time.perf_counter())  # the epoch's loss has been read, so the device has finished

    @property
    def seconds(self) -> float:
        return float(np.median(np.diff(self.ends)))


def forecaster(given: dict[str, Any]) -> Trial:
    """Try the GCN-LSTM alone, since the blend's other members use no GPU and would hide a fault."""
    dataset, settings = _sample("store_forecast", {"sample_scale": FORECASTER_SCALE} | given)
    clock = EpochClock()
    panel, encoding, tested = dataset.panel, dataset.encoding, dataset.split.tested
    member = GraphLstm.fit(panel, encoding, tested.start, Fitting(settings, Callbacks(curve=clock)))
    forecasts = np.stack([member.forecast(panel, encoding, origin) for origin in origins_of(tested)], 1)
    mae = errors(actuals(panel, tested, encoding.horizon), forecasts)["mae"]

    history = History.at(panel, encoding, member.closures, tested.start - 1)
    source = member.inputs.source(history, member.closures)
    ours, theirs = (
        mean_at(
            copy.deepcopy(member.network).to(on), Windows(source, settings.window, on), history.length - 1
        )
        for on in (torch.device(member.device), CPU)
    )
    gap = float(np.abs(ours - theirs).sum() / theirs.sum())
    return Trial(member.device, clock.seconds, "MAE", float(mae), False, gap)


def tagger(given: dict[str, Any]) -> Trial:
    """Fine-tune on either device, although a CPU's default is not to."""
    dataset, settings = _sample("entity_tagger", given | {"fine_tune": True, "epochs": TAGGER_EPOCHS})
    trainer, clock = TaggerTrainer(dataset), EpochClock()
    model = trainer.fit(settings, Callbacks(curve=clock))
    f1 = trainer.test(settings, model, Callbacks()).metrics["f1"]

    texts = {"texts": dataset.texts[dataset.texts["split"] == "test"]}
    spans = pd.concat(model.on(on).predict("spans", texts) for on in (torch.device(model.device), CPU))
    in_both = spans.duplicated(["text_id", "start", "end", "label"], keep=False)
    return Trial(model.device, clock.seconds, "F1", float(f1), True, float(1 - in_both.mean()))


TRIALS = {"store_forecast": forecaster, "entity_tagger": tagger}


def untrained_encoder(folder: Path, small: bool) -> str:
    """Save a BERT with random weights that knows the sample's words, for a host that reaches no hub."""
    words = ["[PAD]", "[UNK]", *sorted(set(dataset_class("entity_tagger").sample(Shop())["train"]["token"]))]
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    tiny = {"vocab_size": len(words), "hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 2}
    config = BertConfig(**tiny) if small else BertConfig(vocab_size=119_547, num_hidden_layers=8)
    with seeded(0):
        BertModel(config).save_pretrained(folder)
    return str(folder)


def _sample(kind: str, given: dict[str, Any]) -> tuple[Any, Any]:
    spec, dataset = spec_of(kind), dataset_class(kind)
    frames, settings = dataset.sample(Shop(scale=given.get("sample_scale", 1))), pick(spec.settings, given)
    tables = {t.name: read_frame(frames[t.name], t.name, t).frame for t in spec.tables if t.name in frames}
    return dataset.from_tables(tables, settings), settings
