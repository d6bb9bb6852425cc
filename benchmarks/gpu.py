"""Trains the forecaster and the tagger on a GPU, and holds them against two CPU cores.

It leaves a bundle of each to register, and gpu.json. It exits 1 if a model's answers on the GPU differ from
its answers on a CPU, or if training on the GPU is the less accurate. Speed is reported, and decides nothing.
"""

import json
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import click
import torch

from benchmarks.gpu_trials import TRIALS, Trial, untrained_encoder
from tillwise.errors import InputError
from tillwise.models.networks import choose_device
from tillwise.pipeline import runner
from tillwise.pipeline.config.request import Overrides, train_request
from tillwise.progress import ProgressLines

AIM = 20  # times the speed of two cores, on an epoch
MOST_ANSWER_GAP, MOST_SHORTFALL = 0.01, 0.03
UNTRAINED = "untrained"


@dataclass(frozen=True)
class Comparison:
    on_device: Trial
    on_two_cores: Trial

    @property
    def speed_up(self) -> float:
        return self.on_two_cores.epoch_seconds / self.on_device.epoch_seconds

    @property
    def faults(self) -> list[str]:
        ours, theirs = self.on_device, self.on_two_cores
        shortfall = (ours.value - theirs.value) * (-1 if ours.higher_is_better else 1)
        checks = {
            "its answers differ on a CPU": ours.answer_gap <= MOST_ANSWER_GAP,
            "it is less accurate than the CPU's model": shortfall <= MOST_SHORTFALL * theirs.value,
        }
        return [fault for fault, passed in checks.items() if not passed]

    def __str__(self) -> str:
        ours, theirs = self.on_device, self.on_two_cores
        return (
            f"an epoch takes {ours.epoch_seconds:.3g} s on {ours.device} and {theirs.epoch_seconds:.3g} s on "
            f"two cores, {self.speed_up:.1f}x (aim {AIM}x); {ours.metric} {ours.value:.4g} against "
            f"{theirs.value:.4g}; its answers on a CPU differ by {ours.answer_gap:.2%}"
        )


@click.command(help=__doc__)
@click.option("--out", type=Path, required=True, help="The folder for the bundles and gpu.json.")
@click.option("--device", type=click.Choice(["cuda", "cpu"]), default="cuda", help="cpu is a rehearsal.")
@click.option("--encoder", help=f"The tagger's. `{UNTRAINED}` is as large as the default, and needs no hub.")
@click.option("--small", is_flag=True, help="A tiny shop and encoder, for bundles small enough to keep.")
def main(out: Path, device: str, encoder: str | None, small: bool) -> None:
    try:
        name = torch.cuda.get_device_name() if choose_device(device).type == "cuda" else "no GPU"
    except InputError as error:
        sys.exit(str(error))
    start = time.perf_counter()
    out.mkdir(parents=True, exist_ok=True)
    if small or encoder == UNTRAINED:
        encoder = untrained_encoder(out.resolve() / "encoder", small)
    shared = {"device": device} | ({"sample_scale": 0.2, "epochs": 3} if small else {})
    tagger = {"encoder": encoder} if encoder else {}
    compared = _compare({"store_forecast": shared, "entity_tagger": shared | tagger}, out)

    seconds = round(time.perf_counter() - start)
    models = {k: asdict(c) | {"speed_up": c.speed_up, "faults": c.faults} for k, c in compared.items()}
    figures = {"gpu": name, "torch": torch.__version__, "encoder": encoder, "seconds": seconds} | models
    (out / "gpu.json").write_text(json.dumps(figures, indent=2))
    for kind, comparison in compared.items():
        print(f"{kind}: {comparison}.\n  Register it with: tillwise register {out / kind}")
    print(f"That took {seconds} s, on {name}.")
    if faults := [f"{kind}: {fault}" for kind, each in compared.items() for fault in each.faults]:
        sys.exit("\n".join(faults))


def _compare(models: dict[str, dict[str, Any]], out: Path) -> dict[str, Comparison]:
    cores = sorted(os.sched_getaffinity(0))
    two, others = cores[-2:], cores[:-2] if len(cores) >= 4 else cores
    with _process_on(two) as reference, _process_on(others) as contender:
        theirs = {k: reference.submit(TRIALS[k], given | {"device": "cpu"}) for k, given in models.items()}
        if others == cores:  # with none to spare, the two must not be timed at once
            reference.shutdown()
        ours = {}
        for kind, settings in models.items():
            contender.submit(_fit, kind, settings, out / kind).result()
            ours[kind] = contender.submit(TRIALS[kind], settings).result()
        return {kind: Comparison(ours[kind], theirs[kind].result()) for kind in models}


def _process_on(cores: list[int]) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _keep_to, (cores,))


def _keep_to(cores: list[int]) -> None:
    for thread in Path("/proc/self/task").iterdir():  # importing has already started some
        os.sched_setaffinity(int(thread.name), cores)
    torch.set_num_threads(len(cores))


def _fit(kind: str, settings: dict[str, Any], bundle: Path) -> None:
    request = train_request(kind, Overrides(settings=settings), trials=0, sample=True)
    runner.fit(request, bundle, ProgressLines(lambda line: print(f"{kind}: {line}", flush=True), 30))


if __name__ == "__main__":
    main()
