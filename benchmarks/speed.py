"""Training speed beside the same network in PyTorch, on the same simulated data and cores.

python -m benchmarks.speed                      # Every part. It needs the `peers` extra.
python -m benchmarks.speed --parts=steady --shapes=mimic,hf
"""

import dataclasses
import functools
import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from absl import flags
from flax import traverse_util

from benchmarks.timing import ROOT, run_python
from medcas_jax import runtime
from medcas_jax.commands import cli
from medcas_jax.inputs import encoding
from medcas_jax.methods import registry
from medcas_jax.methods.contract import Problem
from medcas_jax.methods.neural import programs
from medcas_jax.methods.neural.network_method import fastest_kernels
from medcas_jax.methods.neural.workbench import Workbench
from medcas_jax.model import graph
from medcas_jax.model.gradients import Kernels
from medcas_jax.model.network import Sizes
from medcas_jax.model.paper import PaperConfig
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.options import CohortRules
from medcas_jax.records.splits import split_patients
from medcas_jax.simulation.hospital import simulate_hospital
from medcas_jax.storage import files
from medcas_jax.training import batching, devices

_SHAPES = ("mimic", "hf", "cl", "hospital")
# Prints the seconds in which anything was being traced, lowered, compiled or read from the cache.
_TRAIN_AND_TIME_COMPILING = """
import sys, time, jax.monitoring
from medcas_jax.commands import train_medcas
spans = []
jax.monitoring.register_event_time_span_listener(lambda event, start, end, **_: spans.append((start, end)))
code = train_medcas.main()
total = reached = 0
for start, end in sorted(spans):
    total, reached = total + max(0, end - max(start, reached)), max(reached, end)
print(total)
sys.exit(code)
"""


def records(shape: str) -> pd.DataFrame:
    """`hospital` is the embedded one at 30,000 patients, a shape that speed was not tuned to."""
    return simulate_hospital(30_000, seed=5) if shape == "hospital" else simulate_hospital(shape=shape)


def steady(values: flags.FlagValues, _folder: Path) -> Iterator[dict[str, Any]]:
    """Whole epochs in turn, after one to warm up; each side's best counts. Ours builds its batches too."""
    for shape in values.shapes:
        cohort = load_cohort(records(shape), rules=CohortRules(protocol="paper"))
        problem = Problem.of(cohort, split_patients(cohort), 0)
        sides, steps, difference = _trainers(problem, values.torch_compile)
        best = dict.fromkeys(sides, np.inf)
        for turn, began in zip(itertools.count(), itertools.repeat(time.perf_counter())):
            if turn > 1 and time.perf_counter() - began > values.seconds:
                break
            for name, side in sides.items():
                started = time.perf_counter()
                next(side)
                best[name] = min(best[name], time.perf_counter() - started)
        visits = int(np.sum(cohort.stays["next_stay"].to_numpy()[problem.train_rows] >= 0))
        rates = {name: round(visits / seconds) for name, seconds in best.items()}
        ratio = rates["medcas"] / max(rate for name, rate in rates.items() if name != "medcas")
        yield {
            "shape": shape,
            **rates,
            "ratio": round(ratio, 2),
            "steps": steps,
            "loss differs by": difference,
        }


def _trainers(problem: Problem, compiled: bool) -> tuple[dict[str, Iterator[Any]], str, str]:
    """Each side as an endless run of epochs, their steps an epoch, and how far their losses differ."""
    import torch

    from benchmarks import torch_peer

    torch.set_flush_denormal(True)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":  # Ours gives one result for one seed there too.
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False
    course, state, base = registry.get_method("medcas", "paper").prepare(problem)  # type: ignore[attr-defined]
    vocabulary, visits = problem.vocabulary, encoding.encode(problem.cohort, problem.vocabulary)
    buckets = torch_peer.buckets(visits, problem.train_rows, vocabulary.num_targets, device)
    params = torch_peer.random_params(vocabulary.num_codes, vocabulary.num_targets)

    # One batch, the same weights and the same negatives must give the same three losses.
    bucket = buckets[len(buckets) // 8]
    rows = np.sort(bucket.stays[visits.has_wait[bucket.stays]])
    one = batching.TrainingBatches(visits, rows, batch_visits=10**9, epochs=1, graph="own")
    batch, seed = jax.device_put(one.build(one.epoch(0, 0)[0])), np.uint32(0)
    network = PaperConfig().build(Sizes(vocabulary.num_codes, 0, vocabulary.num_targets, None))
    flat = base._replace(group_logits=np.zeros_like(base.group_logits), mean_log_days=np.float32(1))
    with jax.default_matmul_precision("highest"):
        tree = traverse_util.unflatten_dict(params, sep="/")
        ours = np.array(jax.jit(programs.losses, static_argnums=0)(network, tree, batch, flat, seed)[:3])
    edges = graph.Edges(bucket.codes.cpu().numpy(), bucket.edge_visit.cpu().numpy())
    drawn = graph.draw_negatives(seed, edges, bucket.stays, vocabulary.num_codes, 2)
    theirs = torch_peer.Peer(params).to(device)(bucket, torch.tensor(np.array(drawn).T).long().to(device))[0]
    np.testing.assert_allclose(ours, theirs.detach().cpu(), rtol=1e-4 if device == "cpu" else 1e-3)

    def our_epochs(state: Any) -> Iterator[None]:
        for epoch in itertools.count():
            for lot in course.lots(epoch):
                state = course.step(lot, state)
            yield jax.block_until_ready(state)

    sides = {
        "medcas": our_epochs(state),
        "torch": torch_peer.epochs(torch_peer.Peer(params).to(device), buckets),
    }
    if compiled:
        sides["torch.compile"] = torch_peer.epochs(torch_peer.Peer(params, compiled=True).to(device), buckets)
    difference = np.abs(ours / theirs.detach().cpu().numpy() - 1).max()
    return sides, f"{len(course.lots(0))} against {len(buckets)}", f"{difference:.0e}"


def gradients(values: flags.FlagValues, _folder: Path) -> Iterator[dict[str, Any]]:
    """Milliseconds for a gradient of the paper's model: with all written-out gradients, and without each."""
    for shape in values.shapes:
        cohort = load_cohort(records(shape), rules=CohortRules(protocol="paper"))
        problem, method = (
            Problem.of(cohort, split_patients(cohort), 0),
            registry.get_method("medcas", "paper"),
        )
        sides = {}
        for name in ("", "encode", "decode", "edge_products"):
            plain = {name: staticmethod(getattr(Kernels(), name))} if name else {}
            kernels = type("Mixed", (Kernels,), plain)(*dataclasses.astuple(fastest_kernels()))
            bench = method.workbench(problem, kernels, batching.Layout())  # type: ignore[attr-defined]
            sides[f"autodiff of {name}" if name else "written out"] = _gradient_timer(bench)
        turns = [{name: side() for name, side in sides.items()} for _ in range(4)]
        yield {"shape": shape, **pd.DataFrame(turns).min().round(1)}


def _gradient_timer(bench: Workbench) -> Callable[[], float]:
    params = bench.init(jax.random.key(0))["params"]
    batches = jax.device_put(list(itertools.islice(bench.batches(0), 12)))
    losses = functools.partial(programs.losses, bench.network, base=bench.base_rates, seed=np.uint32(0))
    gradient = devices.jit(jax.grad(lambda params, batch: sum(losses(params, batch))))

    def milliseconds() -> float:
        started = time.perf_counter()
        jax.block_until_ready([gradient(params, batch) for batch in batches])
        return 1000 * (time.perf_counter() - started) / len(batches)

    return milliseconds


def whole(values: flags.FlagValues, folder: Path) -> Iterator[dict[str, Any]]:
    """`train_medcas --preset=paper`, with nothing compiled and then cached, against the peer's script."""
    for shape in values.shapes:
        given = [f"--data={_written(records(shape), folder)}", f"--epochs={values.epochs}"]
        cold, warm = (_train(folder, shape, "--preset=paper", *given) for _ in range(2))
        peer = run_python(folder, "-m", "benchmarks.torch_peer", f"--out={folder / 'peer.npz'}", *given)
        yield {"shape": shape, **cold, "cached": warm["seconds"], "compiling, cached": warm["compiling"]} | {
            "torch": peer.seconds,
            "torch GB": peer.gigabytes,
            "ratio": round(peer.seconds / cold["seconds"], 2),
        }
        run, scores = (
            json.loads((folder / "run" / name).read_text()) for name in ("run.json", "metrics.json")
        )
        losses = [
            run["history"]["curves"][f"train loss on {name}"][-1] for name in ("groups", "time", "graph")
        ]
        yield {"side": "medcas", "last losses": losses, "Recall@10": scores["test"]["recall_at_10"]}
        yield {"side": "torch", **json.loads(peer.last_line)}


def default(values: flags.FlagValues, folder: Path) -> Iterator[dict[str, Any]]:
    """`train_medcas` with its defaults: with nothing compiled, again, and then with 1% more patients."""
    yield {"data": "demo", **_train(folder, "demo")}
    for patients in map(int, values.patients):
        more = simulate_hospital(round(1.01 * patients), seed=9)
        first = more[more["patient_id"].isin(more["patient_id"].unique()[:patients])]
        for name, frame in {"first": first, "again": first, "1% more": more}.items():
            data = f"--data={_written(frame, folder)}"
            yield {"patients": patients, "run": name, **_train(folder, str(patients), data)}


def analyst(values: flags.FlagValues, folder: Path) -> Iterator[dict[str, Any]]:
    """Seconds for `train_medcas`, with nothing compiled, and for each of `benchmarks.analyst`'s scripts."""
    for patients in map(int, values.patients):
        data = f"--data={_written(simulate_hospital(patients, seed=9), folder)}"
        row = {"patients": patients, **_train(folder, f"analyst {patients}", data)}
        for learner in ("logistic", "xgboost"):
            row[learner] = run_python(
                folder, "-m", "benchmarks.analyst", data, f"--learner={learner}"
            ).seconds
        yield row


def start_up(_values: flags.FlagValues, folder: Path) -> Iterator[dict[str, Any]]:
    """`--help` and a mistyped flag."""
    for script in sorted((ROOT / "bin").glob("[a-z]*")):
        times = {
            flag: run_python(folder, script, flag, check=False).seconds for flag in ("--help", "--mistyped")
        }
        yield {"command": script.name, **times}


def _written(frame: pd.DataFrame, folder: Path) -> Path:
    files.write_csv(folder / "visits.csv", frame)
    return folder / "visits.csv"


def _train(folder: Path, cache: str, *arguments: str) -> dict[str, float]:
    out = [f"--out={folder / 'run'}", "--overwrite"]
    cost = run_python(folder, "-c", _TRAIN_AND_TIME_COMPILING, *out, *arguments, cache=cache)
    return {"seconds": cost.seconds, "GB": cost.gigabytes, "compiling": round(float(cost.last_line), 1)}


PARTS: dict[str, Callable[[flags.FlagValues, Path], Iterator[dict[str, Any]]]] = {
    "start_up": start_up,
    "default": default,
    "analyst": analyst,
    "whole": whole,
    "steady": steady,
    "gradients": gradients,
}


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_list("parts", list(PARTS), "Which parts.", flag_values=values)
    flags.DEFINE_list("shapes", list(_SHAPES), "For steady, whole and gradients.", flag_values=values)
    flags.DEFINE_list("patients", ["3000", "12000"], "For default and analyst.", flag_values=values)
    flags.DEFINE_float("seconds", 20, "How long to keep taking turns, for steady.", flag_values=values)
    flags.DEFINE_integer("epochs", 100, "For whole.", flag_values=values)
    flags.DEFINE_bool("torch_compile", False, "Also time the peer under torch.compile.", flag_values=values)


def benchmark_from_flags(values: flags.FlagValues) -> None:
    runtime.keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        for name in values.parts:
            print(f"\n{name}: {PARTS[name].__doc__}")
            for row in PARTS[name](values, Path(folder)):
                print("  " + "; ".join(f"{key} {value}" for key, value in row.items()), flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, benchmark_from_flags, argv)


if __name__ == "__main__":
    sys.exit(main())
