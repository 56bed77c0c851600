"""A trained model, and all that can be done with it.

Data is a DataFrame in the plain format, a path or a `Cohort`. Further keywords say how to read it, as for
`load_cohort`. A mistake raises `UserError`, and so does data whose inputs are not as in training, unless
`allow_changes` names them. `out` names where to write, and `overwrite` lets an earlier result of ours go.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medcas_jax import runtime
from medcas_jax.api import forecasting, outputs, scoring
from medcas_jax.errors import UserError
from medcas_jax.forecast import Forecast
from medcas_jax.prediction import embeddings, sampling
from medcas_jax.prediction.calls import CallRules, coming_weeks
from medcas_jax.prediction.reasons import Reasons
from medcas_jax.prediction.table import Contents
from medcas_jax.records.loading import Data
from medcas_jax.records.locations import input_paths
from medcas_jax.records.options import Date
from medcas_jax.records.schema import Cohort
from medcas_jax.runs import reading, saving
from medcas_jax.runs.run import Run
from medcas_jax.runs.window import Window
from medcas_jax.storage.output import Out
from medcas_jax.tables.reading import Tabular
from medcas_jax.training import devices


class Model:
    """A trained model, from `fit` or `load`.

    Attributes:
        run: Its weights, settings, vocabulary and rules.
        folder: Where it was read from or written to, if anywhere.
        summary: Its scores as a short table, if they were written when it was made.
    """

    def __init__(
        self, run: Run, cohort: Cohort | None = None, folder: Path | None = None, summary: str | None = None
    ) -> None:
        self.run, self.folder, self.summary = run, folder, summary
        self._cohort = cohort

    def __repr__(self) -> str:
        learned = "trained" if self.run.correction is None else "recalibrated"
        return f"<Model {self.run.name}, {learned} on {self.run.origin['source']}>"

    @runtime.collecting_seldom
    def predict(
        self,
        data: Data | None = None,
        *,
        days: Sequence[float] | None = None,
        top: int = 10,
        all_visits: bool = False,
        as_of: Date | None = None,
        patient: str | None = None,
        reasons: Reasons = 0,
        limit: int | None = None,
        within_days: float | None = None,
        skip: Tabular | None = None,
        in_hospital: bool = False,
        out: str | Path | None = None,
        overwrite: bool = False,
        **options: Any,
    ) -> pd.DataFrame:
        """Forecasts from the last discharge of each patient who is alive and out of hospital.

        Args:
            data: The records.
            days: The days of the risk columns, `p_7d` and so on. By default 30, 90, 180 and 365.
            top: How many of the next visit's groups to give.
            all_visits: Whether to forecast from every live discharge instead.
            as_of: Uses only what was known then, and gives a ranked call list with the risks from then on.
            patient: Only the patient with this id.
            reasons: How many of the riskiest forecasts get their reasons, `all` or `auto`.
            limit: The most patients on a call list.
            within_days: Their longest time at home.
            skip: A file or DataFrame with the `patient_id` and `visit_id` of the stays already called.
            in_hospital: Whether to list those still in hospital too, as if discharged at `as_of`.
            out: A `.csv` file. A call list's weekly counts go beside it.
            overwrite: Whether to replace those.
            **options: How to read the data.

        Returns:
            The columns that `predict_medcas` writes. `attrs["notes"]` says who was left out, and what in the
            data is new to the model. A call list has the rows of `weekly_readmissions` as `attrs["weeks"]`.
        """
        path, is_call_list = out and forecasting.as_path(out, ".csv"), as_of is not None and not all_visits
        rules = CallRules(limit, within_days, skip, in_hospital)
        options = forecasting.call_options(self.run, rules, is_call_list, options)
        if path:
            paths = [path, *[forecasting.weeks_path(path)] * is_call_list]
            self._check_files(paths, data, options, overwrite, skip)
        records, chosen, notes = forecasting.read(self.run, data, as_of, all_visits, patient, options)
        found = forecasting.forecast_table(
            self.run, records, chosen, rules, Contents(top, reasons, days), notes
        )
        if path and devices.is_first_process():
            forecasting.write_table(path, found, is_call_list)
        return found

    def weekly_readmissions(self, data: Data, as_of: Date, **options: Any) -> pd.DataFrame:
        """The readmissions to expect of the patients at home on `as_of`, by week, with intervals."""
        records, chosen, _ = forecasting.read(
            self.run, data, as_of, False, options.pop("patient", None), options
        )
        if (weeks := coming_weeks(self.run, records, chosen)) is None:
            raise UserError(f"This run of {self.run.name} gives no risks, so it cannot count readmissions.")
        return weeks

    @runtime.collecting_seldom
    def write_call_list(
        self,
        data: Data | None,
        as_of: Date,
        out: str | Path,
        *,
        top: int = 10,
        limit: int | None = None,
        within_days: float | None = None,
        skip: Tabular | None = None,
        in_hospital: bool = False,
        overwrite: bool = False,
        **options: Any,
    ) -> pd.DataFrame:
        """Writes a call list as one offline `.html` page, which holds each listed patient's page.

        The arguments and the result are those of `predict`, without the weekly counts.
        """
        path = forecasting.as_path(out, ".html")
        rules = CallRules(forecasting.page_limit(limit), within_days, skip, in_hospital)
        options = forecasting.call_options(self.run, rules, as_of is not None, options)
        self._check_files([path], data, options, overwrite, skip)
        records, chosen, notes = forecasting.read(self.run, data, as_of, False, None, options)
        return forecasting.write_call_page(path, self.run, records, chosen, rules, top, notes)

    @runtime.collecting_seldom
    def write_patient_page(
        self,
        data: Data | None,
        patient: str,
        out: str | Path,
        *,
        top: int = 10,
        as_of: Date | None = None,
        in_hospital: bool = False,
        overwrite: bool = False,
        **options: Any,
    ) -> None:
        """Writes one patient's forecast, history and reasons as an offline `.html` page."""
        path, rules = forecasting.as_path(out, ".html"), CallRules(in_hospital=in_hospital)
        options = forecasting.call_options(self.run, rules, as_of is not None, options)
        self._check_files([path], data, options, overwrite)
        records = forecasting.read(self.run, data, as_of, False, patient, options)[0]
        forecasting.write_page(path, self.run, records, patient, top)

    def write_meds(
        self,
        data: Data | None,
        out: str | Path,
        *,
        days: float = 30.0,
        as_of: Date | None = None,
        patient: str | None = None,
        overwrite: bool = False,
        **options: Any,
    ) -> tuple[int, int]:
        """Writes every discharge's risk and outcome at `days` as `.parquet`, for `meds-evaluation` to score.

        Returns:
            How many were written, and how many were followed too briefly to have an outcome.
        """
        path = forecasting.as_path(out, ".parquet")
        self._check_files([path], data, options, overwrite)
        records, chosen, _ = forecasting.read(self.run, data, as_of, True, patient, options)
        written = forecasting.write_meds(path, self.run, records, chosen.rows, days)
        return written, len(chosen.rows) - written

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
        are_whole = not rows.size or rows.dtype.kind in "iu"
        if rows.ndim != 1 or not are_whole or np.any((rows < 0) | (rows >= size)):
            raise UserError(f"rows must list positions in cohort.stays, from 0 to {size - 1}.")
        if times_days.ndim != 1 or not np.all((times_days >= 0) & (times_days <= horizon_days)):
            raise UserError(f"times_days must list days from 0 to the model's horizon of {horizon_days:g}.")
        return self.run.forecast(cohort, rows.astype(int), times_days)

    def sample(
        self, data: Data, num_samples: int = 1, *, seed: int = 0, all_visits: bool = False, **options: Any
    ) -> pd.DataFrame:
        """Draws what follows each discharge that `predict` forecasts from.

        Returns:
            A row a draw: `patient_id`, `visit_id`, `sample`, `outcome` (`readmitted`, `died`, or `none` by
            the horizon), `days`, and after a readmission its `groups`, each drawn by its own chance.
        """
        records, chosen, _ = forecasting.read(self.run, data, None, all_visits, None, options)
        return sampling.sample(self.run, records.cohort, chosen.rows, num_samples, seed)

    def code_embeddings(self) -> pd.DataFrame:
        """What each code adds to a visit's embedding, by the code's name. Rare codes have none."""
        return embeddings.of_codes(self.run)

    def visit_embeddings(self, data: Data, **options: Any) -> pd.DataFrame:
        """The marker v of every stay (Eq. 1), by `patient_id` and `visit_id`."""
        return embeddings.of_visits(self.run, reading.read_cohort(self.run, data, predicting=True, **options))

    def patient_embeddings(self, data: Data, **options: Any) -> pd.DataFrame:
        """The decoder's state s after each patient's last stay (Eq. 5), by `patient_id`."""
        return embeddings.of_patients(
            self.run, reading.read_cohort(self.run, data, predicting=True, **options)
        )

    @runtime.collecting_seldom
    def evaluate(
        self,
        data: Data | None = None,
        *,
        since: Date | None = None,
        until: Date | None = None,
        index_diagnoses: str | Sequence[str] = (),
        principal_diagnoses: str | Sequence[str] = (),
        against: Model | str | Path | None = None,
        same_ids: bool | None = None,
        out: Out = None,
        overwrite: bool = False,
        **options: Any,
    ) -> pd.DataFrame:
        """Scores the model on its held-out discharges, or on those of `data` that it did not learn from.

        Args:
            data: Other records. In a later extract, the discharges after the model's data ended are scored.
            since: The first day of discharge to score instead. All earlier records are history.
            until: The last such day.
            index_diagnoses: Only the stays with one of these groups or code prefixes.
            principal_diagnoses: Likewise, by the first-listed diagnosis.
            against: Another model or its folder. Both are scored on the discharges that neither learned from.
            same_ids: Whether an id names the same person as in training. By default it does if the two have
                stays in common.
            out: A folder for `metrics.json` and `report.html`, or `True` for a new one in `runs/`.
            overwrite: Whether to replace an earlier result there.
            **options: How to read the data.

        Returns:
            A row a metric: the `estimate`, and `low` and `high` of its 95% interval. With `against`, also
            that model's estimate, and the paired `difference`, `difference_low` and `difference_high`. In
            `attrs`, `inputs` and `coding` are as in `metrics.json`. With `out`, it has the `folder` too,
            and a `summary` to print.
        """
        window = Window.read(since, until, index_diagnoses, principal_diagnoses, options.get("date_order"))
        other = load(against) if isinstance(against, str | Path) else against
        asked = scoring.Asked(data, same_ids, window, options)
        return scoring.evaluate(self._held, asked, other._held if other else None, out, overwrite)

    @runtime.collecting_seldom
    def recalibrate(
        self,
        data: Data | None = None,
        *,
        since: Date | None = None,
        until: Date | None = None,
        same_ids: bool | None = None,
        out: Out = None,
        overwrite: bool = False,
        **options: Any,
    ) -> Model:
        """A model whose risks are corrected on the discharges that `evaluate` would score."""
        window = Window.read(since, until, date_order=options.get("date_order"))
        asked = scoring.Asked(data, same_ids, window, options)
        found, _, folder, summary = scoring.assess(self._held, asked, out, overwrite, recalibrate=True)
        return Model(found.run, found.sample.cohort, folder, summary)

    @runtime.collecting_seldom
    def save(self, folder: str | Path, *, overwrite: bool = False) -> Path:
        """Writes a run that `load` and the commands open, with its report if it was fitted here."""
        return scoring.save(self._held, folder, overwrite)

    @property
    def _held(self) -> scoring.Held:
        return scoring.Held(self.run, self.folder, self._cohort)

    def _check_files(
        self,
        paths: Sequence[Path],
        data: Data | None,
        options: dict[str, Any],
        overwrite: bool,
        skip: Tabular | None = None,
    ) -> None:
        outputs.check_files(
            paths, [*self._held.inputs(data, options), *input_paths({"data": skip})], overwrite
        )


def load(folder: str | Path) -> Model:
    """Opens a run that `fit`, `Model.save`, `Model.recalibrate` or their commands wrote."""
    return Model(saving.load_run(folder), folder=Path(folder).expanduser())
