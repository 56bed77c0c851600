"""A trained model with all that prediction needs, and its folder on disk."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medcas_jax import curves, files, format_1, output, recalibration
from medcas_jax.baselines.reference import REFERENCES
from medcas_jax.errors import UserError
from medcas_jax.forecast import Forecast
from medcas_jax.inputs.columns import Input
from medcas_jax.inputs.giveaways import giveaways
from medcas_jax.inputs.shared_text import shareable_custom_groups
from medcas_jax.inputs.stays import odd_cells
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.method import Method, Params, Problem, configure
from medcas_jax.methods import CountsMethod, ReferenceMethod, get_method
from medcas_jax.records.options import CohortRules
from medcas_jax.records.overlap import stay_digests
from medcas_jax.records.schema import Cohort
from medcas_jax.records.splits import Split, split_table
from medcas_jax.training import checkpoint
from medcas_jax.training.loop import History

_log = logging.getLogger(__name__)

FORMAT_VERSION = 2
RECALIBRATION = "recalibration"
"""The `split` of the patients that a run was recalibrated on."""

_DESCRIPTION, _WEIGHTS = "run.json", "model"
_SPLIT, _STAYS, _SOURCE = "split.csv", "stays.npy", "source.json"  # A run is shared without these.
_PRIVATE_ORIGIN = ("source", "options")
_UNNAMED_SOURCE = "records that are not named"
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
        custom_groups: The user's own grouping of codes, as far as it is nobody's own text.
        history: How training went.
        seed: Of the split and the training.
        origin: Of the training data: its `fingerprint`, `source`, whether it is `simulated`, and where known
            the `options` that loaded it and the `split_date`. If `earlier_rules`, the fingerprint is of
            cohort rules that have since changed.
        split: `patient_id` and `split`. A run that is shared without `split.csv` has none.
        stays: The `stay_digests` of the data that it learned from, to know that data in another extract.
        correction: What recalibrates its risks for another site, if anything.
        private_groups: The rest of the user's grouping. A run that is shared without `source.json` has none.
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
    private_groups: Mapping[str, tuple[str, str]] = dataclasses.field(default_factory=dict)

    @property
    def inputs(self) -> list[Input]:
        """What it reads beside codes and gaps. Under the paper's protocol, only count baselines read any."""
        reads_any = self.rules.protocol != "paper" or isinstance(self.method, CountsMethod)
        return self.vocabulary.inputs if reads_any else []

    def forecast(self, cohort: Cohort, rows: np.ndarray, times_days: np.ndarray) -> Forecast:
        """Forecasts from the stays in `rows` of a cohort that was loaded under this run's rules."""
        if self.correction is None:
            return self.method.forecast(self.params, self.vocabulary, cohort, rows, times_days)
        grid_days = curves.grid_days(self.rules.horizon_days)
        forecast = self.method.forecast(self.params, self.vocabulary, cohort, rows, grid_days)
        return curves.Curves(recalibration.apply(self.correction, forecast)).read(times_days)

    def unseen_codes(self, cohort: Cohort, stays: np.ndarray | slice = slice(None)) -> tuple[int, int]:
        """How many distinct codes of these stays the model does not know, and how often they occur."""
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
    for sentence in (
        *giveaways(problem.vocabulary.inputs, cohort),
        *odd_cells(problem.vocabulary.inputs, cohort),
    ):
        _log.warning(sentence)
    params, history = method.fit(problem, scratch, name)
    shared = shareable_custom_groups(cohort)
    known = {"fingerprint": cohort.fingerprint, "source": cohort.source, "simulated": cohort.simulated}
    return Run(
        name=name,
        method=method,
        params=params,
        references={kind: ReferenceMethod(kind).fit(problem).params for kind in REFERENCES},
        vocabulary=problem.vocabulary,
        rules=cohort.rules,
        custom_groups=shared,
        private_groups={code: pair for code, pair in cohort.custom_groups.items() if code not in shared},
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
    files.write_json(folder / _SOURCE, {"origin": run.origin, "custom_groups": run.private_groups})
    description = {
        "format_version": FORMAT_VERSION,
        "model": run.name,
        "settings": dataclasses.asdict(run.method),
        "seed": run.seed,
        "origin": _public(run.origin),
        "split_digest": None if run.split is None else _split_digest(run.split),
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
        if saved["format_version"] == 1:
            saved, arrays = format_1.migrate(saved, arrays)
        for key, value in arrays.items():
            owner, _, name = key.partition("/")
            owners.setdefault(owner, {})[name] = value
        split = _read_split(folder / _SPLIT, saved["split_digest"], _CORRECTION in owners)
        source = _read_source(folder / _SOURCE, saved["origin"])
        return Run(
            name=saved["model"],
            method=method,
            params=owners.pop(_OWN),
            correction=owners.pop(_CORRECTION, None),
            references=owners,
            vocabulary=Vocabulary.restore(saved["vocabulary"]),
            rules=rules,
            custom_groups=_pairs(saved["custom_groups"]),
            private_groups=_pairs(source["custom_groups"]),
            history=History(**saved["history"]),
            seed=saved["seed"],
            origin={"source": _UNNAMED_SOURCE, **source["origin"]},
            split=split,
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


def _public(origin: Mapping[str, Any]) -> dict[str, Any]:
    """The origin without paths and names of files, which may hold a person's name."""
    kept = {name: value for name, value in origin.items() if name not in _PRIVATE_ORIGIN}
    return kept | ({"trained_on": _public(kept["trained_on"])} if "trained_on" in kept else {})


def _read_source(path: Path, origin: Mapping[str, Any]) -> dict[str, Any]:
    if not path.exists():
        return {"origin": origin, "custom_groups": {}}
    source = files.read_json(path)
    if _public(source["origin"]) != origin:
        raise ValueError(f"{_SOURCE} is another run's")
    return source


def _pairs(groups: Mapping[str, list[str]]) -> dict[str, tuple[str, str]]:
    return {code: (group, label) for code, (group, label) in groups.items()}


def _split_digest(table: pd.DataFrame) -> str:
    """Of the rows in any order, so that a copy with other line ends, or a sorted one, is still whole."""
    rows = sorted(table["patient_id"] + "," + table["split"])
    return hashlib.sha256("\n".join(rows).encode()).hexdigest()


def _read_split(path: Path, digest: str | None, is_recalibrated: bool) -> pd.DataFrame | None:
    if not path.exists():
        return None
    table = pd.read_csv(path, dtype=str, keep_default_na=False, usecols=["patient_id", "split"])
    table = table.assign(patient_id=files.unescape_formulas(table["patient_id"]))
    parts, found = {part.name.lower() for part in Split}, set(table["split"])
    needed = {RECALIBRATION} if is_recalibrated else parts
    if not needed <= found <= parts | needed or digest not in (None, _split_digest(table)):
        raise UserError(f"{path} is not as the run wrote it, as if half copied. Restore it, or delete it.")
    return table
