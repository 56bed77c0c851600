"""Holding a run's forecasts for new discharges against its own profile."""

from medcas_jax.evaluation.monitoring import Monitoring, monitor
from medcas_jax.inputs.drift import find_drift
from medcas_jax.runs.assessment import Assessment


def check_up(assessment: Assessment) -> Monitoring | None:
    """Gives `None` where there is nothing to check.

    That is so without risks; for patients held out at random, in whom nothing can have moved; and for a
    subgroup, which differs from the profile by design.
    """
    run, sample = assessment.run, assessment.sample
    cohort, forecast, profile = sample.cohort, assessment.forecasts[run.name], run.profile
    is_new = not sample.is_own or run.origin.get("split_date")
    if not is_new or sample.window.is_subgroup or forecast.readmitted is None or not len(forecast.times_days):
        return None
    drift = find_drift(run.vocabulary, run.inputs, profile.shares, cohort, sample.rows, profile.patients)
    return monitor(cohort, forecast, assessment.forecasts["lace"], profile, drift)
