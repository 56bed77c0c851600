import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

from medcas_jax.errors import UserError
from notes_baseline.models.classifiers import FAMILIES
from notes_baseline.models.features import join
from notes_baseline.models.model import fit_model
from notes_baseline.models.search import Search
from notes_baseline.settings import ALL_FEATURES, CLASSIFIERS, Cell, SearchSettings
from notes_baseline.splits import assign_folds, split_notes
from notes_baseline.study.comparison import run_study
from tests.notes.corpus import FILLER, dataset_of, few_settings, labelled_notes, search_of

TFIDF = Cell("tfidf", "lr")


def test_the_split_is_by_patient_and_balanced():
    dataset = dataset_of(labelled_notes(1500, notes_per_patient=3))
    train, test = (dataset.notes.iloc[rows] for rows in split_notes(dataset, seed=3))
    assert set(train["patient_id"]).isdisjoint(test["patient_id"])
    assert (len(train), len(test)) == (1050, 450)
    for name in ("readmitted", "age", "charlson", "prior_admissions"):
        assert abs(train[name].mean() - test[name].mean()) < 0.04 * train[name].std(), name
    assert abs((train["sex"] == "F").mean() - (test["sex"] == "F").mean()) < 0.02
    assert list(split_notes(dataset, seed=3).test) == list(test.index) != list(split_notes(dataset, 4).test)


def test_every_fold_has_both_outcomes_and_whole_patients():
    patients = pd.Series(list("aabbccdefgh"))
    labels = np.array([1, 0, 1, 1, 0, 1, 0, 0, 0, 0, 0])
    folds = assign_folds(patients, labels, 3, seed=0)
    assert pd.Series(folds).groupby(patients).nunique().max() == 1
    assert pd.Series(labels).groupby(folds).nunique().tolist() == [2, 2, 2]


def test_folds_are_alike_and_as_many_as_the_rarer_outcome_has_patients():
    rng = np.random.default_rng(0)
    for seed in range(50):
        patients = np.repeat(np.arange(30), rng.geometric(0.4, 30))
        labels = (rng.random(len(patients)) < rng.uniform(0.2, 0.8)).astype(int)
        most = min(len(set(patients[labels == label])) for label in (0, 1))
        folds = assign_folds(patients, labels, most, seed)
        assert pd.Series(labels).groupby(folds).nunique().tolist() == [2] * most
    patients = np.repeat(np.arange(3000), rng.geometric(0.5, 3000))
    labels = (rng.random(len(patients)) < 0.3).astype(int)
    folds = assign_folds(patients, labels, 10, seed=0)
    assert np.ptp(np.bincount(folds)) < 30 and np.ptp(np.bincount(folds, labels)) < 15
    assert np.mean(folds == assign_folds(patients, labels, 10, seed=1)) < 0.2


def test_too_few_patients_for_ten_folds_is_named():
    with pytest.raises(UserError, match="too few for 10 folds"):
        search_of(labelled_notes(30), SearchSettings())


def test_one_outcome_only_is_named():
    with pytest.raises(UserError, match="Only 0 patients have a note with a readmission"):
        search_of(labelled_notes().assign(readmitted=0))


def test_the_table_of_fits_equals_a_plain_grid_search():
    table = labelled_notes()
    search = search_of(table)
    trials, train = search.trials([TFIDF])[TFIDF], table.iloc[search.split.train]
    pipeline = make_pipeline(
        TfidfVectorizer(min_df=3, max_df=0.9, stop_words="english"), LogisticRegression(tol=1e-8)
    )
    grid = {"logisticregression__alpha": [1 / setting["C"] for setting in FAMILIES["lr"].settings[5::10]]}
    plain = GridSearchCV(pipeline, grid, scoring="roc_auc", cv=PredefinedSplit(search.folds), refit=False)
    plain.fit(train["text"], train["readmitted"])
    np.testing.assert_allclose(trials.cv_auc[5::10], plain.cv_results_["mean_test_score"], atol=0.003)


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_a_setting_fits_the_same_alone_as_along_its_path(model):
    rng = np.random.default_rng(0)
    features, family = join([rng.random((120, 6)) * (rng.random((120, 6)) < 0.7)]), FAMILIES[model]
    labels = (features.toarray()[:, 0] + rng.normal(0, 0.3, 120) > 0.5).astype(int)
    along = list(family.fit(features, labels, family.settings[10:16], 0))[3]
    (alone,) = family.fit(features, labels, [family.settings[13]], 0)
    assert len(family.settings) >= 30
    np.testing.assert_allclose(alone.scores(features), along.scores(features), atol=0.01)
    assert roc_auc_score(labels, alone.scores(features)) > 0.75


def test_ctrl_c_in_the_network_is_not_swallowed(monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(MLPClassifier, "_backprop", interrupt)
    with pytest.raises(KeyboardInterrupt):
        next(FAMILIES["mlp"].fit(join([np.eye(4)]), np.array([0, 1, 0, 1]), FAMILIES["mlp"].settings, 0))


def test_many_notes_are_tuned_on_some_folds_and_fitted_in_parts_to_the_same_features(monkeypatch):
    table, cell = labelled_notes(strength=1), Cell(ALL_FEATURES, "lr")
    monkeypatch.setattr("notes_baseline.models.search.ENOUGH_HELD_OUT", 40)
    for module in (
        "medcas_jax.inputs.words",
        "notes_baseline.models.features",
        "notes_baseline.models.search",
    ):
        monkeypatch.setattr(f"{module}.NOTES_AT_ONCE", 64)
    with few_settings():
        search = search_of(table, SearchSettings(folds=5, topics=2, min_df=3, min_patients=11))
        model = fit_model(search, cell)
    train = table.iloc[search.split.train]
    assert len(search.out_of_fold(cell)[0]) == np.sum(search.folds < 2) < len(train) / 2
    plain = TfidfVectorizer(min_df=11, stop_words="english").fit(train["text"]).transform(table["text"])
    np.testing.assert_allclose(model.transformers["tfidf"].transform(table).toarray(), plain.toarray())
    risks = model.probabilities(search.inputs)
    np.testing.assert_allclose(risks, model.pipeline.predict_proba(table)[:, 1])
    assert np.abs(risks - table["readmitted"]).mean() < 0.1


@few_settings()
@pytest.mark.parametrize("enough", [5_000, 40])
def test_nothing_is_learned_from_test_notes(enough, monkeypatch):
    monkeypatch.setattr("notes_baseline.models.search.ENOUGH_HELD_OUT", enough)
    table, cell = labelled_notes(), Cell(ALL_FEATURES, "lr")
    first = search_of(table)
    changed = first.split.test[1:]
    table.loc[changed, ["text", "age", "prior_admissions"]] = ["relapse " + " ".join(FILLER[:40]), 110, 50]
    table.loc[changed, "readmitted"] = 1 - table.loc[changed, "readmitted"]
    second = Search(dataset_of(table), first.split, first.settings, first.workers)
    before, after = (search.trials([cell])[cell] for search in (first, second))
    np.testing.assert_array_equal(before.train_scores, after.train_scores)
    before, after = (search.test_scores({cell: len(before.cv_auc) - 1})[cell] for search in (first, second))
    np.testing.assert_array_equal(before[:, 0], after[:, 0])


@pytest.mark.parametrize("model", ["lr", "svm", "xgb", "mlp"])
def test_a_settings_test_scores_do_not_depend_on_which_others_are_fitted(model):
    search, cell = search_of(labelled_notes(), SearchSettings(folds=2, min_df=3)), Cell("tfidf", model)
    few, more = (search.test_scores({cell: last})[cell] for last in (3, 11))
    assert (len(few), len(more)) == (4, 12)
    np.testing.assert_array_equal(few, more[:4])


@pytest.mark.parametrize("copies", [1, 4])
def test_shuffled_labels_give_chance_also_when_a_patients_notes_are_near_copies(copies):
    patients = labelled_notes(1200 // copies, strength=1)
    patients["readmitted"] = np.random.default_rng(1).permutation(patients["readmitted"])
    table = patients.loc[patients.index.repeat(copies)].reset_index(drop=True)
    table["text"] += " " + np.resize(FILLER, len(table)).astype(object)
    result = run_study(search_of(table), [TFIDF], repeats=5).results[TFIDF]
    assert result.auc.low < 0.5 < result.auc.high
    assert abs(result.cv_auc - 0.5) < 0.1


def test_a_study_reports_patient_intervals_and_the_paired_gain():
    search = search_of(labelled_notes(400))
    study = run_study(search, [TFIDF], repeats=100)
    row, trials = study.table(between_repeats=True).iloc[0], search.trials([TFIDF])[TFIDF]
    winners, labels = trials.winners(TFIDF, 100, 10, 0), search.dataset.labels[search.split.test]
    scores = search.test_scores({TFIDF: winners.max()})[TFIDF]
    aucs = {winner: roc_auc_score(labels, scores[winner]) for winner in set(winners)}
    assert len(aucs) > 1
    assert row["auc"] == pytest.approx(np.mean([aucs[winner] for winner in winners]))
    assert row["auc_high"] - row["auc_low"] > 20 * (row["repeats_high"] - row["repeats_low"])
    assert row["gain"] == pytest.approx(
        row["auc"] - study.results[Cell("demographics+prpa", "lr")].auc.estimate
    )
    assert row["gain_low"] > 0


def test_real_language_scores_as_well_as_plain_scikit_learn(shared):
    abstracts = pd.read_csv(shared("data/medical-abstracts/medical_tc_test.csv.gz"))
    text, labels = abstracts["medical_abstract"], (abstracts["condition_label"] == 3).astype(int)
    table = pd.DataFrame({"patient_id": pd.factorize(text)[0], "text": text, "readmitted": labels})
    search = search_of(table, SearchSettings(folds=3))
    train, test = search.split
    plain = make_pipeline(TfidfVectorizer(min_df=10, max_df=0.9, stop_words="english"), LogisticRegression())
    expected = roc_auc_score(
        labels[test], plain.fit(text[train], labels[train]).decision_function(text[test])
    )
    assert roc_auc_score(labels[test], search.tuned_scores([TFIDF])[TFIDF]) > expected - 0.01
