"""Fitting, forecasting, scoring, saving and loading from Python.

    model = medcas_jax.fit(visits)
    forecasts = model.predict(visits)
    model.save("runs/first")

Data is a DataFrame in the plain format, a path or a `Cohort`. Further keywords say how to read it, as for
`load_cohort`: `dataset`, `columns`, `patients`, `code_system`, `followup_end` and so on. A mistake raises
`UserError`, and so does data whose inputs are not as in training, unless `allow_changes` names them.
"""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from medcas_jax import evaluation, files, methods, output, runs, runtime
from medcas_jax.errors import UserError
from medcas_jax.forecast import Forecast
from medcas_jax.inputs.stays import odd_cells
from medcas_jax.prediction import assessment, reading, table
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.locations import input_paths, lasting_options
from medcas_jax.records.options import CohortRules, Date
from medcas_jax.records.schema import Cohort
from medcas_jax.records.splits import split_cohort
from medcas_jax.settings import Seed, checked

__all__ = ["CohortRules", "Model", "UserError", "fit", "load", "load_cohort"]

_log = logging.getLogger(__name__)

Data: TypeAlias = pd.DataFrame | str | Path | Cohort


class Model:
    """A trained model, from `fit` or `load`.

    Attributes:
        run: Its weights, settings, vocabulary and rules.
    """

    def __init__(self, run: runs.Run, cohort: Cohort | None = None) -> None:
        self.run = run
        self._cohort = cohort

    def __repr__(self) -> str:
        learned = "trained" if self.run.correction is None else "recalibrated"
        return f"<Model {self.run.name}, {learned} on {self.run.origin['source']}>"

    def predict(
        self,
        data: Data,
        *,
        top: int = 10,
        all_visits: bool = False,
        as_of: Date | None = None,
        reasons: table.Reasons = 0,
        **options: Any,
    ) -> pd.DataFrame:
        """Forecasts from the last discharge of each patient who is alive and out of hospital.

        Args:
            data: The records.
            top: How many of the next visit's groups to give.
            all_visits: Whether to forecast from every live discharge instead.
            as_of: Uses only what was known then, and gives a ranked call list with the risks from then on.
            reasons: How many of the riskiest forecasts get the codes that moved them, or `all`.
            **options: How to read the data.

        Returns:
            The columns that `predict_medcas` writes. `attrs["notes"]` says who was left out, and what in the
            data is new to the model.
        """
        return self._predict(data, options, as_of, all_visits, top, reasons).table

    def weekly_readmissions(self, data: Data, as_of: Date, **options: Any) -> pd.DataFrame:
        """The readmissions to expect of the patients at home on `as_of`, by week, with intervals."""
        weeks = self._predict(data, options, as_of, False, 0, 0).weeks
        if weeks is None:
            raise UserError(f"This run of {self.run.name} gives no risks, so it cannot count readmissions.")
        return weeks

    def forecast(
        self,
        cohort: Cohort,
        rows: np.ndarray,
        times_days: np.ndarray,
        *,
        allow_changes: str | Sequence[str] = (),
    ) -> Forecast:
        """Forecasts as arrays, from `rows` of `cohort.stays` and at any days up to the horizon."""
        cohort, horizon_days = (
            reading.read_cohort(self.run, cohort, allow_changes),
            self.run.rules.horizon_days,
        )
        rows, times_days, size = np.asarray(rows), np.asarray(times_days, float), len(cohort.stays)
        if (
            rows.ndim != 1
            or (len(rows) and rows.dtype.kind not in "iu")
            or np.any((rows < 0) | (rows >= size))
        ):
            raise UserError(f"rows must list positions in cohort.stays, from 0 to {size - 1}.")
        if times_days.ndim != 1 or not np.all((times_days >= 0) & (times_days <= horizon_days)):
            raise UserError(f"times_days must list days from 0 to the model's horizon of {horizon_days:g}.")
        return self.run.forecast(cohort, rows.astype(int), times_days)

    def evaluate(
        self, data: Data | None = None, *, same_ids: bool | None = None, **options: Any
    ) -> pd.DataFrame:
        """Scores the model on its held-out patients, or on those of `data` that it did not learn from.

        Args:
            data: Other records.
            same_ids: Whether an id names the same person as in training. By default it does if the two have
                stays in common.
            **options: How to read the data.

        Returns:
            A row a metric: the `estimate`, and `low` and `high` of its 95% interval.
        """
        found = assessment.assess(self.run, self._sample(data, same_ids, options))
        cohort = found.sample.cohort
        for note in (*found.notes, *odd_cells(self.run.inputs, cohort)):
            _log.warning(note)
        intervals = evaluation.score(cohort, found.forecasts[self.run.name]).intervals
        return pd.DataFrame(list(intervals.values()), pd.Index(intervals, name="metric"))

    def recalibrate(self, data: Data, *, same_ids: bool | None = None, **options: Any) -> "Model":
        """A model whose risks are corrected for the site that `data` comes from. See `evaluate`."""
        sample = self._sample(data, same_ids, options)
        return Model(assessment.assess(self.run, sample, True, _origin(data, options)).run, sample.cohort)

    def save(self, folder: str | Path, *, overwrite: bool = False) -> Path:
        """Writes a run that `load` and the commands open, with its report if it was fitted here."""
        run = self.run
        job = {"data": run.origin["fingerprint"], "settings": [run.name, dataclasses.asdict(run.method)]}
        names = output.RUN if self._cohort is None else (*output.RUN, *output.SCORES)
        inputs = input_paths(run.origin.get("options", {}))
        with output.output_folder(output.Destination(folder, names, inputs, overwrite), "save", job) as out:
            if self._cohort is None:
                runs.write_run(run, out.results)
            else:
                assessment.assess(run, self._sample(None, None, {})).write(out.results, with_run=True)
        return out.folder

    def _sample(self, data: Data | None, same_ids: bool | None, options: dict[str, Any]) -> assessment.Sample:
        if data is None and self._cohort is None:
            return assessment.own_sample(self.run, **options)
        if data is None:  # Any changes in it were allowed when the model was made.
            data, options = self._cohort, {"allow_changes": reading.changeable(self.run), **options}
        return assessment.sample_of(self.run, reading.read_cohort(self.run, data, **options), same_ids)

    def _predict(
        self,
        data: Data,
        options: dict[str, Any],
        as_of: Date | None,
        all_visits: bool,
        top: int,
        reasons: table.Reasons,
    ) -> table.Prediction:
        records = reading.read_records(self.run, data, as_of, **options)
        choice = reading.choose(records, all_visits)
        prediction = table.predict(self.run, records, choice, top, reasons)
        gaps = reading.input_notes(self.run, records.cohort)
        for sentence in gaps:
            _log.warning(sentence)
        prediction.table.attrs["notes"] = [*choice.notes, *gaps, *prediction.notes]
        return prediction


def fit(
    data: Data | None = None,
    *,
    model: str = "medcas",
    seed: int = 0,
    epochs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    split_date: Date | None = None,
    **options: Any,
) -> Model:
    """Trains a model, and holds 15% of the patients out for `Model.evaluate`.

    Args:
        data: The records. With none, a simulated hospital.
        model: MEDCAS, an ablation or a baseline, by name.
        seed: Of the split and the training.
        epochs: By default, set by the data's size.
        settings: Changes to the method's settings, nested as in a saved run's `run.json`.
        split_date: Holds out the patients first admitted from then on, and learns from what was known before.
        **options: How to read the data, and its `rules`: `CohortRules(protocol="paper")` is the published
            model and protocol.
    """
    runtime.refuse_after_fork()
    if isinstance(data, Cohort) and options:
        raise UserError(f"{next(iter(options))} cannot change a Cohort. Give it to load_cohort.")
    seed = checked("seed", seed, Seed)
    cohort = data if isinstance(data, Cohort) else load_cohort(data, **options)
    method = methods.get_method(model, cohort.rules.protocol, settings)
    method = methods.with_training(method, {} if epochs is None else {"epochs": epochs})
    cohort, split = split_cohort(cohort, seed, split_date)
    origin = {**_origin(data, options), "split_date": split_date and str(split_date)}
    return Model(runs.fit_run(model, method, cohort, split, seed, origin=origin), cohort)


def load(folder: str | Path) -> Model:
    """Opens a run that `Model.save`, `train_medcas` or `eval_medcas --recalibrate` wrote."""
    return Model(runs.load_run(folder))


def _origin(data: Data | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """How to read the data again, unless some of it is only in memory."""
    given = {"data": data, **options}
    if any(isinstance(value, pd.DataFrame | Cohort) for value in given.values()):
        return {}
    kept = {name: value for name, value in given.items() if value is not None and name != "rules"}
    kept |= {name: str(kept[name]) for name in ("as_of", "followup_end") if name in kept}
    return {"options": files.jsonable(lasting_options(kept))}
