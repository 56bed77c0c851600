"""Times each feature through its command and through Python, from start to exit, with nothing compiled.

python -m benchmarks.features --patients=1000,30000
python -m benchmarks.features --patients=1000 --features=folds,comparison
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.timing import ROOT, run_python
from medcas_jax.simulation.hospital import simulate_hospital
from medcas_jax.storage import files

_PREDICT, _EVAL = "predict_medcas --run=run --data=own.csv", "eval_medcas --run=run"
_MODEL = "medcas_jax.load('run')"
# Training comes first, since it makes the run that the others use.
FEATURES = {
    "training": (
        "train_medcas --data=own.csv --as_of=2023-06-30 --out=run",
        "medcas_jax.fit('own.csv', as_of='2023-06-30', out='run', overwrite=True)",
    ),
    "cohort": (
        "build_cohort --data=own.csv --out=cohort",
        "medcas_jax.build_cohort('own.csv', out='cohort', overwrite=True)",
    ),
    "reasons": (
        f"{_PREDICT} --reasons=all --out=all.csv",
        f"{_MODEL}.predict('own.csv', reasons='all', out='all.csv', overwrite=True)",
    ),
    "patient": (
        f"{_PREDICT} --patient={{patient}} --out=patient.html",
        f"{_MODEL}.write_patient_page('own.csv', '{{patient}}', 'patient.html', overwrite=True)",
    ),
    "calls": (
        f"{_PREDICT} --as_of=2024-06-30 --limit=20 --out=calls.html",
        f"{_MODEL}.write_call_list('own.csv', '2024-06-30', 'calls.html', limit=20, overwrite=True)",
    ),
    "monitoring": (
        f"{_EVAL} --data=own.csv --out=check",
        f"{_MODEL}.evaluate('own.csv', out='check', overwrite=True)",
    ),
    "recalibration": (
        f"{_EVAL} --data=other.csv --recalibrate --out=site",
        f"{_MODEL}.recalibrate('other.csv', out='site', overwrite=True)",
    ),
    "folds": (
        "train_medcas --data=own.csv --folds=3 --out=folds",
        "medcas_jax.fit('own.csv', folds=3, out='folds', overwrite=True)",
    ),
    "comparison": (
        "compare_medcas --data=own.csv --trials=1 --out=comparison",
        "medcas_jax.compare('own.csv', trials=1, out='comparison', overwrite=True)",
    ),
}


def time_features(folder: Path, patients: int, names: list[str]) -> None:
    own = simulate_hospital(patients, seed=11)
    files.write_csv(folder / "own.csv", own)
    files.write_csv(folder / "other.csv", simulate_hospital(patients, seed=12))
    is_home = own.groupby("patient_id")["discharge_time"].transform(lambda times: times.notna().all())
    patient = own["patient_id"][is_home & own["death_time"].isna()].iloc[0]
    for name in dict.fromkeys(["training", *names]):
        command, statement = (text.format(patient=patient) for text in FEATURES[name])
        script, *flags = command.split()
        costs = {
            "command": run_python(folder, ROOT / "bin" / script, *flags, cache=f"{name} command"),
            "Python": run_python(folder, "-c", f"import medcas_jax; {statement}", cache=f"{name} Python"),
        }
        spent = "; ".join(f"{way} {cost}" for way, cost in costs.items())
        print(f"{patients:,} patients, {name}: {spent}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--patients", default="1000,30000")
    parser.add_argument("--features", default=",".join(FEATURES))
    arguments = parser.parse_args()
    for patients in arguments.patients.split(","):
        with tempfile.TemporaryDirectory() as folder:
            time_features(Path(folder), int(patients), arguments.features.split(","))


if __name__ == "__main__":
    main()
