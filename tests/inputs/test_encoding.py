import numpy as np

from medcas_jax.inputs import encoding
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.methods.contract import Problem
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.options import CohortRules
from medcas_jax.records.splits import Split, split_patients
from medcas_jax.simulation.hospital import simulate_hospital

VISITS = simulate_hospital(100)


def learned(cohort):
    return Vocabulary.learn(cohort, np.arange(len(cohort.stays)))


def test_nothing_is_learned_from_test_patients():
    cohort = load_cohort(VISITS)
    split = split_patients(cohort)
    is_test = VISITS["patient_id"].isin(
        cohort.stays["patient_id"][split[cohort.stays["patient"]] == Split.TEST]
    )
    changed = load_cohort(
        VISITS.assign(code=VISITS["code"].mask(is_test, "0010"), sex=VISITS["sex"].mask(is_test))
    )
    assert Problem.of(changed, split, 0).vocabulary == Problem.of(cohort, split, 0).vocabulary


def test_a_missing_covariate_is_its_mean_and_a_flag():
    lab = VISITS["visit_id"].str.slice(1).astype(float).where(lambda number: number > 1)
    cohort = load_cohort(VISITS.assign(lab=lab), rules=CohortRules(covariates=("lab",)))
    vocabulary = learned(cohort)
    column = 2 * [one.name for one in vocabulary.inputs].index("covariate:lab")
    value, flag = encoding.encode(cohort, vocabulary).features[:, column : column + 2].T
    np.testing.assert_array_equal(flag, cohort.covariates["lab"].isna())
    assert flag.any() and not value[flag > 0].any() and value[flag == 0].std() > 0.5


def test_past_the_most_groups_the_commonest_are_kept(monkeypatch):
    monkeypatch.setattr("medcas_jax.inputs.vocabulary.MAX_GROUPS", 3)
    cohort = load_cohort(VISITS)
    vocabulary = learned(cohort)
    assert len(vocabulary.group_names) == 3
    assert cohort.group_names[cohort.groups.sum(axis=0).argmax()] in vocabulary.group_names
    assert encoding.encode(cohort, vocabulary).groups.shape[1] == 1
