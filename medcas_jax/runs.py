"""A trained model with all that prediction needs, and its folder on disk."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medcas_jax import curves, files, output, recalibration
from medcas_jax.baselines.reference import REFERENCES
from medcas_jax.encoding import Vocabulary
from medcas_jax.errors import UserError
from medcas_jax.forecast import Forecast
from medcas_jax.method import Method, Params, Problem, configure
from medcas_jax.methods import ReferenceMethod, get_method
from medcas_jax.records.overlap import stay_digests
from medcas_jax.records.schema import Cohort, CohortRules
from medcas_jax.records.splits import split_table
from medcas_jax.training import checkpoint
from medcas_jax.training.loop import History

FORMAT_VERSION = 1
_DESCRIPTION, _WEIGHTS, _SPLIT = "run.json", "model", "split.csv"
_STAYS = "stays.npy"
_OWN, _CORRECTION = "model", "correction"


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """A trained model.

    Attributes:
        name: The method's name.
        method: Its settings.
        params: What it learned.
        references: What the simple forecasts that stand beside it learned, by name.
        vocabulary: The codes, groups and inputs that it knows.
        rules: The cohort rules that it was trained under. Other data is read under them too.
        custom_groups: The user's own grouping of codes.
        history: How training went.
        seed: Of the split and the training.
        origin: Of the training data: its `fingerprint`, `source`, whether it is `simulated`, and where known
            the `options` that loaded it and the `split_date`.
        split: `patient_id` and `split`. A run that is shared without `split.csv` has none.
        stays: The `stay_digests` of the data that it learned from, to know that data in another extract.
        correction: What recalibrates its risks for another site, if anything.
    """

    name: str
    method: Method
    params: Params
    references: Mapping[str, Params]
    vocabulary: Vocabulary
    rules: CohortRules
    custom_groups: Mapping[str, tuple[str, str]]
    history: History
    seed: int
    origin: Mapping[str, Any]
    split: pd.DataFrame | None
    stays: np.ndarray | None = None
    correction: recalibration.Correction | None = None

    def forecast(self, cohort: Cohort, rows: np.ndarray, times_days: np.ndarray) -> Forecast:
        """Forecasts from the stays in `rows` of a cohort that was loaded under this run's rules."""
        if self.correction is None:
            return self.method.forecast(self.params, self.vocabulary, cohort, rows, times_days)
        grid_days = curves.grid_days(self.rules.horizon_days)
        forecast = self.method.forecast(self.params, self.vocabulary, cohort, rows, grid_days)
        return curves.Curves(recalibration.apply(self.correction, forecast)).read(times_days)

    def unseen_codes(self, cohort: Cohort, stays: np.ndarray | slice = slice(None)) -> tuple[int, int]:
        """How many distinct codes of these stays the model never saw, and how often they occur."""
        codes = cohort.codes[stays].indices
        codes = codes[self.vocabulary.code_ids(cohort)[codes] < 0]
        return len(np.unique(codes)), len(codes)


def fit_run(
    name: str,
    method: Method,
    cohort: Cohort,
    split: np.ndarray,
    seed: int,
    scratch: Path | None = None,
    origin: Mapping[str, Any] | None = None,
) -> Run:
    """Trains a method on the patients that `split` does not hold out."""
    problem = Problem.of(cohort, split, seed)
    params, history = method.fit(problem, scratch, name)
    known = {"fingerprint": cohort.fingerprint, "source": cohort.source, "simulated": cohort.simulated}
    return Run(
        name=name,
        method=method,
        params=params,
        references={kind: ReferenceMethod(kind).fit(problem).params for kind in REFERENCES},
        vocabulary=problem.vocabulary,
        rules=cohort.rules,
        custom_groups=cohort.custom_groups,
        history=history,
        seed=seed,
        origin={**known, **(origin or {})},
        split=split_table(cohort, split),
        stays=np.unique(stay_digests(cohort)),
    )


def write_run(run: Run, folder: Path) -> None:
    """Writes a run into an empty folder, such as the results of `output.output_folder`."""
    owners = {_OWN: run.params, _CORRECTION: run.correction or {}, **run.references}
    arrays = {
        f"{owner}/{key}": np.asarray(value) for owner, own in owners.items() for key, value in own.items()
    }
    if run.split is not None:
        files.write_csv(folder / _SPLIT, run.split)
    if run.stays is not None:
        with files.atomic_write(folder / _STAYS) as file:
            np.save(file, run.stays)
    description = {
        "format_version": FORMAT_VERSION,
        "model": run.name,
        "settings": dataclasses.asdict(run.method),
        "seed": run.seed,
        "origin": run.origin,
        **{name: dataclasses.asdict(getattr(run, name)) for name in ("rules", "history", "vocabulary")},
        "custom_groups": run.custom_groups,
    }
    files.write_json(folder / _DESCRIPTION, description)
    checkpoint.save(folder / _WEIGHTS, arrays, _meaning(files.jsonable(description)))


def load_run(folder: str | Path) -> Run:
    """Opens a saved run.

    Raises:
        UserError: If it is not a run, is unfinished or damaged, or comes from a newer release.
    """
    folder = Path(folder).expanduser()
    output.require_whole(folder)
    if not (folder / _DESCRIPTION).is_file():
        raise UserError(f"{folder} has no {_DESCRIPTION}. Give --run a folder that train_medcas wrote.")
    saved = files.read_json(folder / _DESCRIPTION)
    try:
        if saved["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{folder} is in format {saved['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade medcas."
            )
        rules = configure(CohortRules(), saved["rules"])
        method = configure(get_method(saved["model"], rules.protocol), saved["settings"])
        owners: dict[str, Params] = {_OWN: {}}
        arrays, meaning = checkpoint.load(folder / _WEIGHTS, "Restore the run, or train it again.")
        if meaning != _meaning(saved):
            raise ValueError(f"{_DESCRIPTION} does not belong to these weights")
        for key, value in arrays.items():
            owner, _, name = key.partition("/")
            owners.setdefault(owner, {})[name] = value
        return Run(
            name=saved["model"],
            method=method,
            params=owners.pop(_OWN),
            correction=owners.pop(_CORRECTION, None),
            references=owners,
            vocabulary=Vocabulary(**saved["vocabulary"]),
            rules=rules,
            custom_groups={code: (group, label) for code, (group, label) in saved["custom_groups"].items()},
            history=History(**saved["history"]),
            seed=saved["seed"],
            origin=saved["origin"],
            split=_read_split(folder / _SPLIT),
            stays=np.load(folder / _STAYS) if (folder / _STAYS).exists() else None,
        )
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, EOFError) as error:
        raise UserError(
            f"{folder} is damaged, or is not a MEDCAS run ({type(error).__name__}: {error}). "
            "Give --run a whole folder that train_medcas wrote."
        ) from error


def _meaning(description: Mapping[str, Any]) -> str:
    """A digest of what gives the weights their meaning, so that they are never read with another's."""
    parts = [description[name] for name in ("model", "settings", "rules", "vocabulary")]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _read_split(path: Path) -> pd.DataFrame | None:
    if not path.exists():
        return None
    table = pd.read_csv(path, dtype=str, keep_default_na=False, usecols=["patient_id", "split"])
    return table.assign(patient_id=files.unescape_formulas(table["patient_id"]))
