"""Measures what is done with a trained run, on the simulated hospital.

    python -m benchmarks.prediction --parts=command,morning,patient,backtest,attention

command: `predict_medcas` on 100,000 patients, from start to exit. morning: the same for a call list of 20
with its pages, on three days running. patient: one patient's DataFrame through the Python API. backtest: the
weekly counts of `--as_of` against what then happened. attention: how often the arcs and a forecast's
heaviest stay each find a stay's true parent.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import medcas_jax
from benchmarks.timing import ROOT, Cost, run_python
from medcas_jax.prediction.cascade import trace_parents
from medcas_jax.records.schema import Cohort, Outcome
from medcas_jax.simulation import cascades, hospital, plain
from medcas_jax.simulation.hospital import simulate_hospital
from medcas_jax.storage import files

TRAINING_PATIENTS, OTHER_PATIENTS, MANY_PATIENTS = 12_000, 12_000, 100_000
LAST_TRAINING_DAY = "2020-12-31"
MORNINGS = ("2024-12-16", "2024-12-17", "2024-12-18")
BACKTEST_DATES = pd.date_range("2021-01-03", periods=16, freq="84D").strftime("%Y-%m-%d")


def timed(run: Path, scratch: Path, *flags: str) -> Cost:
    """Runs `predict_medcas` on many patients, with a cache of its own."""
    data = scratch / "many.csv"
    if not data.exists():
        files.write_csv(data, simulate_hospital(MANY_PATIENTS, seed=5))
    script = ROOT / "bin" / "predict_medcas"
    return run_python(scratch, script, f"--run={run.resolve()}", f"--data={data}", "--overwrite", *flags)


def time_command(run: Path, scratch: Path) -> None:
    cases = {
        "nothing compiled": [],
        "again": [],
        "--reasons=0": ["--reasons=0"],
        "--as_of": ["--as_of=2024-06-30"],
    }
    for name, flags in cases.items():
        spent = timed(run, scratch, f"--out={scratch}/out.csv", *flags)
        table = pd.read_csv(scratch / "out.csv", low_memory=False)
        explained = table["reason_code_1"].notna().sum() if "reason_code_1" in table else 0
        print(f"{MANY_PATIENTS:,} patients, {name}: {spent}; codes for {explained:,} of {len(table):,}")


def time_morning(run: Path, scratch: Path) -> None:
    """The first morning compiles."""
    for day in MORNINGS:
        flags = (f"--as_of={day}", "--limit=20", "--within_days=14", f"--out={scratch}/calls.html")
        print(f"{MANY_PATIENTS:,} patients, a list of 20 on {day}: {timed(run, scratch, *flags)}")


def time_patient(model: medcas_jax.Model) -> None:
    records = simulate_hospital(300, seed=6)
    is_home = records.groupby("patient_id")["discharge_time"].transform(lambda times: times.notna().all())
    patients = [own for _, own in records[records["death_time"].isna() & is_home].groupby("patient_id")]
    for reasons in (0, 1):
        for _ in range(2):  # The first pass compiles.
            seconds = []
            for own in patients:
                start = time.perf_counter()
                model.predict(own, reasons=reasons)
                seconds.append(time.perf_counter() - start)
        median, slow = 1e3 * np.quantile(seconds, [0.5, 0.95])
        print(f"One patient, reasons={reasons}: median {median:.1f} ms, 95th percentile {slow:.1f} ms")


def weekly_counts(cohort: Cohort, as_of: str, weeks: int) -> np.ndarray:
    """The readmissions within the horizon in each week after a date, of the patients at home at its end."""
    stays = cohort.stays[cohort.stays["outcome"] == Outcome.READMITTED]
    elapsed = (pd.Timestamp(as_of) + pd.Timedelta(days=1) - stays["discharge_time"]) / pd.Timedelta(days=1)
    ahead = (stays["days"] - elapsed)[(elapsed > 0) & (stays["days"] <= cohort.rules.horizon_days)]
    return np.histogram(ahead, 7 * np.arange(weeks + 1))[0]


def backtest(model: medcas_jax.Model, records: pd.DataFrame, dates: list[str]) -> pd.DataFrame:
    """Each date's weekly table, with the `observed` counts."""
    cohort, tables = medcas_jax.load_cohort(records), []
    for date in dates:
        weeks = model.weekly_readmissions(records, date)
        tables.append(weeks.assign(observed=weekly_counts(cohort, date, len(weeks))))
    return pd.concat(tables, ignore_index=True)


def report_backtest() -> None:
    records = simulate_hospital(TRAINING_PATIENTS, seed=7)
    weeks = backtest(medcas_jax.fit(records, as_of=LAST_TRAINING_DAY), records, list(BACKTEST_DATES))
    for name, part in {"week 1": weeks[weeks["week"] == 1], "weeks 1 to 12": weeks}.items():
        covered = part["observed"].between(part["low"], part["high"])
        print(
            f"Back-test, {name}: {part['expected'].mean():.1f} expected and {part['observed'].mean():.1f} "
            f"observed a week; {covered.sum()} of {len(part)} intervals held the count ({covered.mean():.0%})"
        )


def records_and_parents(num_patients: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The embedded hospital, and the `parent_visit_id` of each stay that an earlier one set off."""
    rng = np.random.default_rng(seed)
    people = plain.draw_people(num_patients, rng)
    rounds = [(one.visits, one.groups) for one in cascades.rounds(people, rng)]
    children = pd.concat([visits for visits, _ in rounds], ignore_index=True).query("parent >= 0")
    parent_ids = plain.identify(children.assign(number=children["parent"]))["visit_id"]
    return hospital.record(people, rounds, rng), plain.identify(children).assign(parent_visit_id=parent_ids)


def report_attention(model: medcas_jax.Model) -> None:
    records, parents = records_and_parents(OTHER_PATIENTS, seed=8)
    cohort = medcas_jax.load_cohort(records)
    stays = cohort.stays
    index = pd.MultiIndex.from_frame(stays[["patient_id", "visit_id"]])
    child, parent = (
        index.get_indexer(pd.MultiIndex.from_frame(parents[["patient_id", name]]))
        for name in ("visit_id", "parent_visit_id")
    )
    choices = stays["position"].to_numpy()[child]
    kept = (child >= 0) & (parent >= 0) & (choices >= 2)
    child, lag, choices = child[kept], (child - parent)[kept], choices[kept]
    guesses = {"always the latest": np.ones_like(lag)}
    for name, by in {
        "the arcs, which know the stay's groups": "parents",
        "the heaviest stay at the discharge before": "ancestors",
    }.items():
        children, found, _ = trace_parents(model.run, cohort, child - 1, by)
        guesses[name] = pd.Series(children - found, children).reindex(child).to_numpy()
    print(f"True parent, of {len(lag):,} stays with two or more before; of {np.sum(lag > 1):,} not adjacent:")
    for name, hits in {
        **{name: guess == lag for name, guess in guesses.items()},
        "chance": 1 / choices,
    }.items():
        print(f"  {name}: {hits.mean():.1%}; {hits[lag > 1].mean():.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default="command,morning,patient,backtest,attention")
    parser.add_argument("--run", type=Path, help="a folder in which to keep the trained run between runs")
    arguments = parser.parse_args()
    parts = arguments.parts.split(",")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        run = arguments.run or Path(scratch, "run")
        if not run.exists() and parts != ["backtest"]:
            medcas_jax.fit(simulate_hospital(TRAINING_PATIENTS, seed=4)).save(run)
        if "command" in parts:
            time_command(run, Path(scratch))
        if "morning" in parts:
            time_morning(run, Path(scratch))
        if "patient" in parts:
            time_patient(medcas_jax.load(run))
        if "backtest" in parts:
            report_backtest()
        if "attention" in parts:
            report_attention(medcas_jax.load(run))


if __name__ == "__main__":
    main()
