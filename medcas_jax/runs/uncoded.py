"""A run's forecasts as on the day of discharge, before the stay's codes and note are written."""

import dataclasses

import numpy as np
from scipy import sparse

from medcas_jax.evaluation.inputs import MOST_STAYS_UNCODED
from medcas_jax.forecast import Forecast
from medcas_jax.records import histories
from medcas_jax.records.schema import Cohort
from medcas_jax.runs.run import Run


def uncoded_risks(run: Run, cohort: Cohort, coded: Forecast) -> Forecast:
    """The risks for the rows of `coded`, each with its own stay's codes and note hidden, and no other's."""
    risks, lengths = np.array(coded.readmitted), histories.lengths_of(cohort, coded.rows)
    tried = np.flatnonzero(lengths <= MOST_STAYS_UNCODED)
    for places in (tried[part] for part in histories.parts(lengths[tried])):
        own, rows = histories.cut(cohort, coded.rows[places])
        risks[places] = run.forecast(_hidden(own, rows), rows, coded.times_days).readmitted
    return Forecast(coded.rows, coded.times_days, coded.group_names, readmitted=risks)


def _hidden(cohort: Cohort, rows: np.ndarray) -> Cohort:
    stays, is_kept = cohort.stays, np.ones(len(cohort.stays), bool)
    is_kept[rows] = False
    keep = sparse.diags_array(is_kept, dtype=bool, format="csr")
    stays = stays.assign(text=stays["text"].where(is_kept)) if "text" in stays else stays
    return dataclasses.replace(cohort, stays=stays, codes=keep @ cohort.codes, groups=keep @ cohort.groups)
