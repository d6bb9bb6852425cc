"""Trains a tagger, from scratch or on from one that is already fitted, and tests it."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from tillwise.errors import NonFiniteError
from tillwise.models.contract import Callbacks, Evaluation, Metrics, Scores, Trained, Trainer
from tillwise.models.entity_tagger.bert_gru import HeadConfig, half_weights
from tillwise.models.entity_tagger.dataset import TRAINING, VALIDATION, Split, TaggerDataset
from tillwise.models.entity_tagger.evaluation import chance_spans, compare, dictionary_spans, score_split
from tillwise.models.entity_tagger.lexicon import Lexicon, cross_fitted_matches, word_dropout_rate
from tillwise.models.entity_tagger.model import TaggerModel, pad
from tillwise.models.entity_tagger.settings import TaggerSettings
from tillwise.models.entity_tagger.text import by_length, with_texts
from tillwise.models.networks import choose_device, seeded, weights_of

_EPOCHS, _MIN_STEPS, _MAX_EPOCHS = 8, 500, 60
_WARM_UP = 0.1
_REFIT_SCALE = 1 / 3  # of the epochs and the learning rates


class TaggerTrainer(Trainer[TaggerDataset, TaggerSettings, TaggerModel]):
    """Trains on the dataset's encoder states, or through the encoder when it is fine-tuned."""

    def validate(self, settings: TaggerSettings, objective: str, callbacks: Callbacks) -> Metrics:
        training, validation = self.dataset.split("train"), self.dataset.split(*VALIDATION)
        model = self._train(self._new_model(training, settings), training, settings, callbacks, validation)
        return _measure(model.on(choose_device(settings.device)), validation).metrics

    def fit(self, settings: TaggerSettings, callbacks: Callbacks) -> TaggerModel:
        training, dev = self.dataset.split(*TRAINING), self.dataset.split("dev")
        return self._train(self._new_model(training, settings), training, settings, callbacks, dev)

    def refit(self, settings: TaggerSettings, held_out: TaggerModel, callbacks: Callbacks) -> TaggerModel:
        """Train on from `held_out` on every split, for a fraction of the cost of starting again."""
        start = replace(held_out, lexicon=self._lexicon(self.dataset.whole))
        return self._train(start, self.dataset.whole, settings, callbacks, scale=_REFIT_SCALE)

    def fit_all(self, settings: TaggerSettings, callbacks: Callbacks) -> TaggerModel:
        """Fit and refit, without scoring dev after each epoch."""
        training = self.dataset.split(*TRAINING)
        held_out = self._train(self._new_model(training, settings), training, settings, callbacks)
        return self.refit(settings, held_out, callbacks)

    def test(self, settings: TaggerSettings, held_out: TaggerModel, callbacks: Callbacks) -> Scores:
        return _measure(held_out, self.dataset.split("test"))  # on the CPU, as scoring will be

    def evaluate(self, trained: Trained[TaggerSettings, TaggerModel], callbacks: Callbacks) -> Evaluation:
        from tillwise.models.entity_tagger import report  # fitting alone needs no Matplotlib

        texts, training, test = self.dataset.texts, self.dataset.split(*TRAINING), self.dataset.split("test")
        untrained = self._new_model(training, trained.settings, plain=True)
        plain = self._train(untrained, training, trained.settings, Callbacks(progress=callbacks.progress))
        found = _tag(trained.held_out, test)
        rivals = {
            "chance": chance_spans(found, test, self.dataset.labels, trained.settings.seed),
            "dictionary": dictionary_spans(self.dataset, training, test),
            "plain_head": _tag(plain, test),
        }
        others = {name: score_split(compare(spans, test.spans), test) for name, spans in rivals.items()}
        compared = compare(found, test.spans)
        ours, predictions = score_split(compared, test), with_texts(compared, texts)
        taught = set(with_texts(training.spans, texts)["text"].str.lower())
        headline = report.headline(ours, others, compared)
        sections = report.sections(predictions.assign(row=compared["row"]), texts, taught)
        baselines = {name: scores.metrics for name, scores in others.items()}
        replicates = {name: scores.replicates for name, scores in {"model": ours, **others}.items()}
        return Evaluation(
            ours.metrics, baselines, predictions, headline, sections, replicates, ablations=["plain_head"]
        )

    def _lexicon(self, split: Split) -> Lexicon:
        return Lexicon.fit(split.passages, split.tags, len(self.dataset.labels), self.dataset.word_lists)

    def _new_model(self, training: Split, settings: TaggerSettings, plain: bool = False) -> TaggerModel:
        """Make a model with an untrained head, which is the baseline's if `plain`."""
        labels, encoder, lexicon = self.dataset.labels, self.dataset.encoder, self._lexicon(training)
        # A unit seen once is left unknown, as many units of new text will be.
        counts = Counter(unit for passage in training.passages for unit in passage.units)
        vocabulary = sorted(unit for unit, count in counts.items() if count > 1)
        traits = lexicon.traits.shape[1] if settings.graph_layer else None
        hidden = None if plain else settings.hidden
        head = HeadConfig(encoder.width, len(labels), len(vocabulary), traits, hidden, settings.dropout)
        with seeded(settings.seed):
            weights = weights_of(head.build())
        on_gpu = choose_device(settings.device).type == "cuda"
        tuned = on_gpu if settings.fine_tune is None else settings.fine_tune
        return TaggerModel(labels, self.dataset.lowercase, vocabulary, lexicon, encoder, head, weights, tuned)

    def _train(
        self,
        model: TaggerModel,
        training: Split,
        settings: TaggerSettings,
        callbacks: Callbacks,
        validation: Split | None = None,
        scale: float = 1,
    ) -> TaggerModel:
        """Run AdamW on the networks of `model`, which is then spent, and return a copy with their weights.

        The rate warms up and then falls to zero. `validation` is scored after each epoch, and steers nothing
        but a sweep's pruning.
        """
        device, passages = choose_device(settings.device), training.passages
        matches = cross_fitted_matches(passages, training.tags, len(model.labels), self.dataset.word_lists)
        instances = list(map(model.instance, passages, training.states, matches))
        word_dropout = word_dropout_rate(matches, training.tags)
        lengths = [len(passage) for passage in passages]

        batches = math.ceil(len(instances) / settings.batch_size)
        epochs = math.ceil(scale * (settings.epochs or np.clip(_MIN_STEPS / batches, _EPOCHS, _MAX_EPOCHS)))
        steps = epochs * batches
        network = model.networks.to(device)
        rates = zip(network, (settings.learning_rate, settings.encoder_learning_rate), strict=False)
        groups = [{"params": part.parameters(), "lr": scale * rate} for part, rate in rates]
        optimiser = torch.optim.AdamW(groups, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda at: min(1, (at + 1) / (_WARM_UP * steps), (1 - at / steps) / (1 - _WARM_UP))
        )

        with seeded(settings.seed, device) as rng:
            for epoch in range(1, epochs + 1):
                network.train()
                total = 0.0
                for positions in by_length(lengths, settings.batch_size, rng):
                    tags = pad([training.tags[at] for at in positions], device)
                    batch = [instances[at].with_word_dropout(word_dropout, rng) for at in positions]
                    loss = model.head.crf.loss(*model.emissions(batch), tags)
                    if not math.isfinite(total := total + loss.item()):
                        raise NonFiniteError("The tagger's loss stopped being finite. Lower learning_rate.")
                    optimiser.zero_grad()
                    (loss / settings.batch_size).backward()
                    torch.nn.utils.clip_grad_norm_(network.parameters(), 5.0)
                    optimiser.step()
                    schedule.step()
                network.eval()
                curve = {"train_loss": total / len(instances)}
                if validation and validation.passages:
                    curve["validation_f1"] = _measure(model, validation).metrics["f1"]
                    callbacks.checkpoint(epoch, curve["validation_f1"])
                callbacks.curve(epoch, curve)
                callbacks.progress("Training the tagger", epoch, epochs)

        encoder = model.encoder_data
        if model.fine_tuned:
            encoder = replace(encoder, weights=half_weights(model.encoder.model))
        return replace(model, encoder_data=encoder, head_weights=weights_of(model.head), device=device.type)


def _tag(model: TaggerModel, split: Split) -> pd.DataFrame:
    return model.spans(list(map(model.instance, split.passages, split.states)))


def _measure(model: TaggerModel, split: Split) -> Scores:
    return score_split(compare(_tag(model, split), split.spans), split)


TRAINER = TaggerTrainer
