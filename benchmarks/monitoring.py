"""Measures the monthly check on simulated hospitals: false alarms, and how soon a rise in risk is flagged.

    python -m benchmarks.monitoring

Each seed is a hospital. A model is fitted on what was known on `LIVE`, and is checked on the first of each
month, on what was known then. For a year nothing changes, and any verdict but to keep it is a false alarm.
Then the risk of new discharges rises by 30%, and there are three more checks. The last of them can see only
two months of the rise, since a discharge counts once its 30 days are over. Smaller hospitals are a random
part of the patients, with the same model.
"""

import argparse
import dataclasses
import logging
from unittest import mock

import numpy as np
import pandas as pd

import medcas_jax
from medcas_jax.evaluation.monitoring import Monitoring, monitor
from medcas_jax.forecast import Forecast
from medcas_jax.records.schema import Cohort, Outcome
from medcas_jax.runs.run import Run
from medcas_jax.simulation import cascades, plain
from medcas_jax.simulation.hospital import simulate_hospital

LIVE, RISE = pd.Timestamp("2023-10-01"), pd.Timestamp("2024-10-01")
CHECKS = pd.date_range(LIVE, plain.END, freq="MS")[1:]
HAZARD_RATIO = 1.356  # Makes the mean 30-day risk of the same discharges 1.30 times as high.
PARTS = (1.0, 0.5, 0.25)
TIMES_DAYS = np.array([30.0])


def rising_hospital(num_patients: int, seed: int) -> pd.DataFrame:
    """The simulated hospital, with higher hazards of readmission after discharges from `RISE` on."""
    clocks_after, day = cascades.clocks_after, (RISE - plain.END).days

    def raised(state: cascades.PatientState) -> cascades.Clocks:
        return clocks_after(state._replace(risk=state.risk * np.where(state.day >= day, HAZARD_RATIO, 1)))

    with mock.patch.object(cascades, "clocks_after", raised):
        return simulate_hospital(num_patients, seed=seed)


def check_on(day: pd.Timestamp, run: Run, cohort: Cohort, forecast: Forecast, part: float) -> Monitoring:
    """Cuts the outcomes at that day. The forecasts need no cutting: each was made from the past alone."""
    stays = cohort.stays
    room = (day - stays["discharge_time"]) / pd.Timedelta(days=1)
    outcome = stays["outcome"].mask(stays["days"] > room, Outcome.CENSORED.value)
    known = dataclasses.replace(
        cohort, stays=stays.assign(outcome=outcome, days=stays["days"].clip(upper=room))
    )
    is_kept = ((room > 0) & (stays["patient"] % 100 < 100 * part)).to_numpy()[forecast.rows]
    kept = forecast._replace(rows=forecast.rows[is_kept], readmitted=forecast.readmitted[is_kept])
    return monitor(known, kept, kept, run.profile)  # The run has an AUC of its own, so LACE is not needed.


def measure(num_patients: int, model: str, seed: int) -> list[dict[str, float]]:
    visits = rising_hospital(num_patients, seed)
    with mock.patch("medcas_jax.runs.run.fit_references"):  # They are not used, and take most of the time.
        run = medcas_jax.fit(visits, model=model, seed=seed, as_of=LIVE, horizon_days=30).run
    cohort = medcas_jax.load_cohort(visits, horizon_days=30)
    rows = np.flatnonzero(cohort.stays["is_row"] & (cohort.stays["discharge_time"] >= LIVE))
    forecast, found = run.forecast(cohort, rows, TIMES_DAYS), []
    for part in PARTS:
        checks = {day: check_on(day, run, cohort, forecast, part) for day in CHECKS}
        steady = [check.verdict.action for day, check in checks.items() if day <= RISE]
        alarms = [check.alarm for day, check in checks.items() if day > RISE]
        months = checks[CHECKS[-1]].months
        year, after = months.span(0, 12), months.span(12, 14)
        found.append(
            {
                "part": part,
                "discharges a month": year.discharges / 12,
                "risk": year.observed,
                "risk after": after.observed,
                "false alarms": bool({"recalibrate", "retrain"} & set(steady)),
                "flagged": any(alarm and alarm.ratio > 1 for alarm in alarms),
            }
        )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--patients", type=int, default=40_000)
    parser.add_argument("--model", default="hawkes")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first_seed", type=int, default=0)
    flags = parser.parse_args()
    logging.disable(logging.WARNING)
    seeds = range(flags.first_seed, flags.first_seed + flags.seeds)
    found = pd.DataFrame([row for seed in seeds for row in measure(flags.patients, flags.model, seed)])
    totals = {name: "sum" if found[name].dtype == bool else "mean" for name in found.columns[1:]}
    print(f"Of {flags.seeds} simulated hospitals, with {flags.model}:")
    print(found.groupby("part", sort=False).agg(totals).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
