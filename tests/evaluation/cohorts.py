"""Cohorts built straight from arrays, so that metrics are tested apart from the readers."""

import numpy as np
import pandas as pd
from scipy import sparse

from medcas_jax.evaluation.scores import evaluation_times
from medcas_jax.forecast import Forecast
from medcas_jax.records.options import CohortRules
from medcas_jax.records.schema import Cohort, FlowStep, Outcome

DEATH_RATE = 1 / 1500


def cohort_of(patient, groups, names, rules=None, **columns):
    """Each stay is followed by its patient's next after 10 days; a last one is censored after 400."""
    patient = np.asarray(patient)
    index = np.arange(len(patient))
    has_next = np.append(patient[1:] == patient[:-1], False)
    admitted = pd.Timestamp("2020-01-01") + pd.to_timedelta(index % 1000, "D")
    stays = pd.DataFrame(
        {
            "patient_id": [f"person-{number:07}" for number in patient],
            "visit_id": [f"stay-{number:07}" for number in index],
            "patient": patient,
            "position": index - np.searchsorted(patient, patient),
            "admit_time": admitted,
            "discharge_time": admitted,
            "gap_days": 10.0,
            "length_days": 0.0,
            "is_row": True,
            "outcome": np.where(has_next, Outcome.READMITTED, Outcome.CENSORED),
            "days": np.where(has_next, 10.0, 400.0),
            "next_stay": np.where(has_next, index + 1, -1),
            "age": np.nan,
            **{
                name: pd.Series(None, index, "str")
                for name in ("sex", "race", "insurance", "admission_type", "service")
            },
            "charlson": 0,
            "lace": 0,
        }
        | columns
    )
    groups, names = sparse.csr_array(groups, dtype=bool), np.array(names, str)
    return Cohort(
        stays=stays,
        codes=groups,
        code_names=names,
        code_groups=np.arange(len(names)),
        groups=groups,
        group_names=names,
        group_labels=names,
        is_target=~np.char.startswith(names, "pr:"),
        covariates=pd.DataFrame(index=index),
        custom_groups={},
        source_splits={},
        rules=rules or CohortRules(),
        flow=(FlowStep("read", "Visits read", len(stays)),),
        assumptions=("Follow-up ends on an invented day.",),
        source="an invented hospital",
        simulated=True,
        fingerprint="0123456789abcdef",
    )


def random_waits(rate, generator, longest_followup=700):
    """Returns days and outcomes under constant hazards, and the days without any censoring."""
    back, death = generator.exponential(1 / rate), generator.exponential(1 / DEATH_RATE, len(rate))
    times = np.stack([generator.uniform(0, longest_followup, len(rate)), back, death])
    return times.min(axis=0), times.argmin(axis=0), np.where(back < death, back, np.inf)


def true_risk(rate, times):
    total = rate[:, None] + DEATH_RATE
    return rate[:, None] / total * -np.expm1(-total * np.asarray(times))


def random_cohort(num_patients, seed=0, num_groups=40, rules=None):
    """Returns a cohort and the forecast of its true risks, for every stay."""
    generator = np.random.default_rng(seed)
    patient = np.repeat(np.arange(num_patients), generator.geometric(0.35, num_patients))
    size = len(patient)
    frailty = generator.normal(size=num_patients)[patient]
    rate = np.exp(frailty - 5.5)
    days, outcome, _ = random_waits(rate, generator)
    probs = generator.beta(0.3, 3, (num_patients, num_groups)).astype(np.float32)[patient]
    cohort = cohort_of(
        patient,
        generator.random(probs.shape, np.float32) < probs,
        [f"dx:{number:03}" for number in range(num_groups)],
        rules,
        days=days,
        outcome=outcome,
        lace=np.clip(np.round(9 + 2 * frailty + generator.normal(0, 2, size)), 0, 19),
        age=generator.uniform(18, 95, num_patients)[patient],
        sex=generator.choice(["F", "M"], num_patients)[patient],
        race=generator.choice(["White", "Black", "Asian"], num_patients, p=[0.6, 0.3, 0.1])[patient],
    )
    times = evaluation_times(cohort.rules)
    risks = true_risk(rate, times) if len(times) else None
    truth = Forecast(np.arange(size), times, cohort.group_names, probs, risks, mean_log_days=4 - frailty / 2)
    return cohort, truth
