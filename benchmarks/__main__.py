"""Runs the cases, each in a fresh process, and writes build/bench.json and build/measures.json."""

import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict

from benchmarks.harness import ROOT, Race, run_case


def main(wanted: list[str]) -> None:
    known = sorted(path.stem for path in (ROOT / "cases").glob("*.py"))
    if unknown := set(wanted) - set(known):
        sys.exit(f"There is no case {', '.join(unknown)}. Choose from: {', '.join(known)}.")
    races, measures = [], []
    for name in wanted or known:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results = process.submit(run_case, name).result()
        for result in results:
            if isinstance(result, Race):
                races.append({**asdict(result), "ratio": round(result.ratio, 2)})
                figure = f"{result.ratio:,.1f}x {result.peer}"
            else:
                measures.append(asdict(result))
                figure = f"{result.value:,.4g} {result.unit}"
            print(f"{result.case}: {figure} ({result.workload})", flush=True)
    build = ROOT.parent / "build"
    build.mkdir(exist_ok=True)
    (build / "bench.json").write_text(json.dumps(races, indent=2))
    (build / "measures.json").write_text(json.dumps(measures, indent=2))


if __name__ == "__main__":
    main(sys.argv[1:])
