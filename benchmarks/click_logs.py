"""Measures slate_policy on click logs: a real one, and the sample shop's, whose causes are known.

    python -m benchmarks.click_logs {real,splits,shuffled,latency}
    python -m benchmarks.click_logs {planted,coverage,scale}

The first four read google_merch from the folder TILLWISE_TEST_DATA. Times are CPU time.
"""

import argparse
import os
import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd

from tillwise.data.sample.events import EXAMINATION, HIDDEN, KINDS, click_log
from tillwise.data.sample.shop import Shop
from tillwise.models.contract import Callbacks, Trained
from tillwise.models.slate_policy.fitted.dataset import TEST, LogDataset
from tillwise.models.slate_policy.fitted.evaluation import Evidence
from tillwise.models.slate_policy.fitted.fitting import fit_world
from tillwise.models.slate_policy.fitted.latent_classes import chance
from tillwise.models.slate_policy.fitted.model import FittedModel
from tillwise.models.slate_policy.fitted.replay import Replay
from tillwise.models.slate_policy.fitted.trainer import LogTrainer
from tillwise.models.slate_policy.fitted.world import FittedWorld
from tillwise.models.slate_policy.settings import SlateSettings


def google_merch(folder: Path) -> pd.DataFrame:
    """Convert the Google Analytics sample. It has no clock, so sessions start in their numbers' order."""
    log = pd.read_parquet(folder / "google_merch" / "events.parquet")
    elapsed = pd.to_timedelta((log["session"] * 7_200_000 + log["ms_since_start"]).astype("int64"), "ms")
    return pd.DataFrame(
        {
            "session_id": log["session"].astype("str"),
            "product_id": log["product"].astype("str"),
            "event": log["event"].astype("str"),
            "price": log["price_micros"].astype(float) / 1e6,
            "topic": log["category"].astype("str"),
            "slate_id": log["hit"].astype("str"),
            "position": log["list_position"].astype(float),
            "occurred_at": (pd.Timestamp("2017-08-01") + elapsed).astype("M8[us]"),
        }
    )


def shuffle_clicks(events: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Move the clicks to random impressions, and leave all else."""
    clicks = events["event"] == "click"
    moved = events[events["event"] == "impression"].sample(clicks.sum(), random_state=seed)
    rows = pd.concat([events[~clicks], moved.assign(event="click")])
    return rows.sort_index(kind="stable").reset_index(drop=True)


def replayed(events: pd.DataFrame, **chosen: object) -> tuple[FittedModel, Evidence]:
    settings = SlateSettings(**chosen)
    trainer = LogTrainer(LogDataset.from_tables({"events": events}, settings))
    model = trainer.fit(settings, Callbacks())
    return model, Evidence.of(Replay(model, trainer.dataset.of(TEST)), trainer.click_rates(model))


def recovery(world: FittedWorld, log: pd.DataFrame) -> dict[str, float]:
    """Set a fitted world beside the `HIDDEN` causes of the sample shop's log."""
    found = {"kinds": len(world.shares)}
    found["position_error"] = np.abs(world.examination / world.examination[0] - EXAMINATION).max()
    if len(world.shares) == len(KINDS):
        planted = log.groupby(["product_id", "kind"])["attraction"].first().unstack()
        planted = np.log(planted.loc[world.catalog["product_id"], KINDS.index].to_numpy().T)
        fitted = np.log(chance(world.appeal(world.attributes, np.arange(len(world.catalog)))))
        found["share_error"] = np.abs(world.shares - KINDS["share"]).max()
        found["appeal_correlation"] = np.corrcoef(planted.ravel(), fitted.ravel())[0, 1]
    return found


def true_value(replay: Replay) -> float:
    """Give the planted reward a slate that the model earns by reordering these sessions' slates."""
    rows, world = replay.events.iloc[replay.log.row[replay.offers.event]], replay.world
    place = replay.served(replay.offers)
    reward = world.reward(world.relative_price(rows["price"]), rows["kind"].map(KINDS["cart"]).to_numpy())
    earned = EXAMINATION[place] * (place < world.rules.slate_size) * rows["attraction"].to_numpy() * reward
    return earned.sum() / len(replay.offers.slates()[0])


def intervals(shop: Shop, sessions: int, repeats: int, fresh: int) -> pd.DataFrame:
    """Fit and test on new logs. Give each estimate's error and margin, with propensities and without.

    The true value is taken over `fresh` further sessions. The policy is the fitted world's myopic one.
    """
    log = click_log(shop, sessions * repeats + fresh)
    log["meaning"] = log["event"].replace("add_to_cart", "cart")
    number = pd.factorize(log["session_id"])[0] // sessions
    others, settings, rows = log[number >= repeats], SlateSettings(consumer_kinds=1), []
    for repeat in range(repeats):
        dataset = LogDataset.from_tables({"events": log[number == repeat]}, settings)
        world = fit_world(dataset.up_to(TEST - 1), dataset.given, dataset.conventions, settings)
        model = FittedModel(world, settings, {})  # an untrained network adds nothing to a click's reward
        truth = true_value(Replay(model, others))
        for held_out in (dataset.of(TEST), dataset.of(TEST).drop(columns="propensity")):
            replay = Replay(model, held_out)
            basis, found = replay.off_policy({"model": replay.served})
            rows += [(basis, how, e.value / truth - 1, e.margin / truth) for how, e in found["model"].items()]
    return pd.DataFrame(rows, columns=["basis", "estimate", "error", "margin"])


def show_evidence(evidence: Evidence) -> None:
    ours = evidence.estimates["model"]
    for name, own in evidence.estimates.items():
        for metric, each in own.items():
            lead = ours[metric] - each
            paired = f"  model's difference {lead.value:+.4f} ± {lead.margin:.4f}" * (name != "model")
            print(f"{name:11} {metric:20} {each.value:.4f} ± {each.margin:.4f}{paired}")
    print(f"{evidence.replayed} clicks, {evidence.sessions} sessions, has a lead: {evidence.has_lead}\n")


def leads(evidence: Evidence, baseline: str) -> dict[str, float]:
    pairs = {metric: evidence.pair(metric, baseline) for metric in ("hit_rate", "replayed_value", "log_loss")}
    passed = evidence.has_lead and all(check.passed for check in evidence.checks())
    return {metric: (ours - theirs).value for metric, (ours, theirs) in pairs.items()} | {"passed": passed}


def real(events: pd.DataFrame) -> None:
    bare = events.drop(columns=["price", "topic", "slate_id", "position"])
    views = events[events["event"] != "impression"]
    for name, log in {"as converted": events, "bare": bare, "no impressions": views}.items():
        model, evidence = replayed(log)
        print(name, model.world.shares.round(2), model.world.examination.round(2))
        show_evidence(evidence)


def splits(events: pd.DataFrame) -> None:
    untimed = events.drop(columns="occurred_at")
    found = pd.DataFrame(leads(replayed(untimed, seed=seed)[1], "click_rate") for seed in range(20))
    ahead = (found * [1, 1, -1, 1] > 0).sum().rename("ahead")
    print(pd.concat([found.mean().rename("mean"), ahead, (found == 0).sum().rename("tied")], axis=1))


def shuffled(events: pd.DataFrame) -> None:
    found = pd.DataFrame(leads(replayed(shuffle_clicks(events, seed))[1], "random") for seed in range(40))
    print(found.astype(float).agg(["mean", "sum"]))


def latency(events: pd.DataFrame) -> None:
    model, _ = replayed(events, consumer_kinds=2)
    lengths = events["session_id"].value_counts()
    visit = events[events["session_id"] == (lengths - 100).abs().idxmin()].reset_index(drop=True)
    tables = {"events": visit, "candidates": model.world.catalog.sample(100, random_state=0)}
    times = []
    for _ in range(200):
        start = time.process_time()
        model.predict("events", tables)
        times.append(time.process_time() - start)
    print(f"{len(visit)} events, 100 candidates: median {1000 * np.median(times):.1f} ms")


def planted() -> None:
    rows = []
    for seed in range(5):
        log = click_log(Shop(seed))
        model, evidence = replayed(log.drop(columns=HIDDEN))
        ours, theirs = evidence.pair(evidence.value, "click_rate")
        rows.append(recovery(model.world, log) | leads(evidence, "click_rate"))
        rows[-1] |= {"events": len(log), "gain": ours.value / theirs.value - 1}
    print(pd.DataFrame(rows).round(3).to_string())


def coverage() -> None:
    found = pd.concat(intervals(Shop(seed, 0.2), 1500, 20, 6000) for seed in range(10))
    found["held"] = found["error"].abs() <= found["margin"]
    print(found.groupby(["basis", "estimate"]).agg(["mean"]).round(3), len(found) // 4, "logs")


def scale() -> None:
    log, settings = click_log(Shop(scale=6), 34_000), SlateSettings()
    start = time.process_time()
    trainer = LogTrainer(LogDataset.from_tables({"events": log.drop(columns=HIDDEN)}, settings))
    held_out = trainer.fit(settings, Callbacks())
    trained = Trained(settings, held_out, trainer.refit(settings, held_out, Callbacks()))
    print(trainer.evaluate(trained, Callbacks()).headline, recovery(held_out.world, log))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{len(log):,} events: {time.process_time() - start:.0f} s, {peak:.1f} GB")


def main() -> None:
    on_real = {each.__name__: each for each in (real, splits, shuffled, latency)}
    on_sample = {each.__name__: each for each in (planted, coverage, scale)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=[*on_real, *on_sample])
    given = parser.parse_args()
    if given.case in on_sample:
        on_sample[given.case]()
    else:
        on_real[given.case](google_merch(Path(os.environ["TILLWISE_TEST_DATA"])))


if __name__ == "__main__":
    main()
