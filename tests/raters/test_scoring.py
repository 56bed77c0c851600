import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from medcas_jax.errors import UserError
from medcas_jax.evaluation.bootstrap import interval, resample
from medcas_jax.report.page import render_page
from notes_baseline.data.dataset import NoteRules
from notes_baseline.raters import measures, scoring
from notes_baseline.raters.ratings import Ratings, read_ratings
from notes_baseline.report import people
from tests.raters.scripted import FIXTURES, rate, rate_as_a_panel

FIXTURE = FIXTURES / "ratings-format-1"


def compared(path, notes, model_errs_every=4):
    return beside_a_model(read_ratings(path, notes), notes, np.arange(len(notes)) % model_errs_every == 0)


def beside_a_model(ratings, notes, is_wrong):
    model = scoring.Judge(notes["readmitted"].to_numpy(bool) != is_wrong)
    return scoring.RaterComparison(ratings, notes, scoring.simple_rules(notes) | {scoring.REFERENCE: model})


def rated(answers):
    """MDs' (raters, cases) answers to the first notes."""
    raters, cases = answers.shape
    return Ratings(np.arange(cases) + 1, np.arange(cases), np.full(raters, "MD"), answers * 1.0, 0 * answers)


def report(comparison):
    sections = [people.conclusion_section(comparison, NoteRules()), people.details_section(comparison)]
    return render_page("Study", sections)


def test_always_readmit_gives_the_row_in_the_paper(tmp_path, notes):
    cases = pd.concat([notes.query("readmitted == 1")[:14], notes.query("readmitted == 0")[:36]])
    answers = cases[["patient_id", "visit_id"]].assign(
        rater="scripted", group="MD", case=range(26, 76), answer="yes"
    )
    answers.to_csv(tmp_path / "answers.csv", index=False)
    table = compared(tmp_path / "answers.csv", notes).table().set_index(["cases", "method"])
    for method in ("Always readmit", "Average MD"):
        row = table.loc[("with feedback", method), list(measures.MEASURES)]
        assert row.tolist() == pytest.approx([0.28, 0.5, 0.4375])


def test_scores_agree_with_scikit_learn():
    says_yes, labels = np.random.default_rng(0).random((2, 60)) < 0.4
    resamples = resample(np.arange(60), 3)
    draws = measures.decision_scores(resamples, says_yes, labels)
    for draw, weights in zip(draws.T, resamples.counts.T.astype(float), strict=True):
        oracles = (metrics.accuracy_score, metrics.balanced_accuracy_score, metrics.f1_score)
        assert draw == pytest.approx([oracle(labels, says_yes, sample_weight=weights) for oracle in oracles])


def test_kappa_of_a_small_table_worked_out_on_paper():
    # Pairs agree on 3, 1, 1 and 3 of 3; half of all answers are yes. So kappa is (2/3 - 1/2) / (1 - 1/2).
    answers = np.array([[1, 1, 1, 0], [1, 1, 0, 0], [1, 0, 0, 0]])
    observed, kappa = measures.agreement(resample(np.arange(4), 0), answers)
    assert (observed[0], kappa[0]) == pytest.approx((2 / 3, 1 / 3))


def test_a_groups_interval_widens_when_its_raters_differ():
    draws = np.repeat([[0.4], [0.6], [0.8]], 501, axis=1)
    assert interval(measures.mean_over_raters(draws, np.ones_like(draws), 0)) == pytest.approx(
        (0.6, 0.4, 0.8), abs=0.07
    )


def test_with_equal_weights_raters_are_resampled_plainly():
    draws = np.random.default_rng(0).random((5, 201))
    plain = (resample(np.arange(5), 200, 1).counts * draws).mean(axis=0)
    assert measures.mean_over_raters(draws, np.ones_like(draws), 0) == pytest.approx(plain)


def test_scores_with_missing_answers_agree_with_scikit_learn_on_those_given(notes):
    rng = np.random.default_rng(0)
    answers = np.where(rng.random((3, 75)) < [[0], [0.3], [0.9]], np.nan, rng.random((3, 75)) < 0.4)
    comparison = beside_a_model(rated(answers), notes, rng.random(len(notes)) < 0.3)
    _, cases = np.nonzero(np.isfinite(answers))
    labels, model = notes["readmitted"][cases], comparison.methods[scoring.REFERENCE].says_yes[cases]
    row, given = comparison.table().iloc[-1], answers[np.isfinite(answers)]
    theirs = metrics.balanced_accuracy_score(labels, given)
    assert row[["cases", "raters", "answers"]].tolist() == ["all rated", 3, len(cases)]
    assert row[["accuracy", "balanced_accuracy", "gap"]].tolist() == pytest.approx(
        [
            metrics.accuracy_score(labels, given),
            theirs,
            theirs - metrics.balanced_accuracy_score(labels, model),
        ]
    )


def test_a_blank_answer_or_a_rater_who_has_just_begun_changes_little(notes):
    answers = np.tile(notes["readmitted"][:75] != (np.arange(75) % 5 == 0), (2, 1)) * 1.0
    whole = beside_a_model(rated(answers[:1]), notes, False)
    answers[0, 40], answers[1, 1:] = np.nan, np.nan
    ragged = beside_a_model(rated(answers), notes, False)
    gaps = [each.gap(each.all_rated, each.ratings.answers).difference for each in (whole, ragged)]
    assert gaps[1] == pytest.approx(gaps[0], abs=0.04)
    assert "unfinished" not in people.verdict(whole)
    assert "unfinished: 0 of 2 raters answered all 75 cases" in people.verdict(ragged)


@pytest.mark.parametrize(
    ("rater", "model_errs_in_20", "opening"),
    [
        ("right", 8, "People did better than the support vector machine on demographics, words and topics"),
        ("right", 0, "The answers do not show"),
        ("always no", 0, "People did worse than the support vector machine"),
        ("always no", 11, "The answers do not show"),  # The gap is above zero, by chance.
        ("always no", 18, "People did no better than chance"),
    ],
)
def test_the_conclusion_follows_from_the_interval(notes, rater, model_errs_in_20, opening):
    answers = notes["readmitted"].to_numpy()[None, :75] * (rater == "right")
    comparison = beside_a_model(rated(answers), notes, np.arange(len(notes)) % 20 < model_errs_in_20)
    assert people.verdict(comparison).startswith(opening)


def test_kappa_uses_the_cases_that_two_raters_answered():
    # Pairs agree on 1 of 1, 1 of 3 and 3 of 3; the shares of yes are 1, 2/3 and 0.
    answers = np.array([[1, 1, 0, 1], [1, 1, 0, np.nan], [np.nan, 0, 0, np.nan]])
    observed, kappa = measures.agreement(resample(np.arange(4), 0), answers)
    assert (observed[0], kappa[0]) == pytest.approx((7 / 9, (7 / 9 - 41 / 81) / (1 - 41 / 81)))


def test_the_threshold_has_the_best_balanced_accuracy():
    rng = np.random.default_rng(0)
    labels = rng.random(80) < 0.25
    scores = rng.normal(labels)
    best = max(metrics.balanced_accuracy_score(labels, scores >= cut) for cut in scores)
    assert metrics.balanced_accuracy_score(labels, scores >= measures.best_threshold(scores, labels)) == best


def test_ratings_of_format_1_open_whole(notes):
    comparison = compared(FIXTURE, notes)
    table = comparison.table().set_index(["cases", "method"])
    rows = [
        (cases, f"Average {group}")
        for cases in ("with feedback", "without feedback")
        for group in ("MD", "non-MD")
    ]
    # One non-MD stopped at case 30, with 3 of 5 right since feedback began. The other has 45 of 50.
    assert table.loc[rows, "raters"].tolist() == [2, 2, 2, 2]
    assert table.loc[rows, "accuracy"].tolist() == pytest.approx([0.65, 48 / 55, 0.66, 0.8])
    np.testing.assert_equal(read_ratings(FIXTURE / "ratings.csv", notes), comparison.ratings)


def test_windows_slide_within_each_phase(notes):
    points = [
        point
        for phase in compared(FIXTURE, notes).phases[::-1]
        for point in scoring.windows(phase, phase.ratings.answers[phase.ratings.groups == "MD"], 0)
    ]
    assert [middle for middle, _ in points] == [8, 13, 18, *range(33, 69, 5)]
    assert points[0][1].estimate == pytest.approx((12 + 8) / 30)


def test_the_report_has_each_part_and_names_nobody(notes):
    comparison = compared(FIXTURE, notes)
    page = report(comparison)
    assert re.findall(r"Table \d", page) == ["Table 3", "Table 4", "Table 5"]
    assert all(part in page for part in ("Figure 2", "Fleiss", "5 or more admissions in 12 months"))
    assert "scripted" not in page
    guesses, *_, certain = people.details_section(comparison).blocks[-1].rows[1:6]
    assert (guesses[1], guesses[2].estimate, certain[2].estimate) == (15 + 37, 0, 1)


@pytest.mark.parametrize("count", [1, 25, 26])
def test_a_study_that_has_barely_begun_is_reported(study, tmp_path, notes, count):
    rate(study, "scripted", "MD", 2, count)
    comparison = compared(tmp_path, notes.assign(prior_admissions=np.nan))
    page = report(comparison)
    assert ("too few answers to compare" in page) == (count == 1)
    assert "The study is unfinished" in page
    assert "Agreement needs two raters" in page
    assert "the data has no such counts" in page


def test_a_table_as_people_save_it_gives_the_same_ratings(study, tmp_path, notes):
    rate_as_a_panel(study)
    table = pd.read_csv(tmp_path / "ratings.csv", dtype=str).sample(frac=1, random_state=0)
    table["answer"] = table["answer"].map({"1": "Yes", "0": " NO"})
    table["group"] = table["group"].map({"MD": "md", "non-MD": "Non MD"})
    pd.concat([table, table[:3]]).rename(columns=str.upper).to_csv(
        tmp_path / "saved.csv", sep=";", index=False
    )
    np.testing.assert_equal(read_ratings(tmp_path / "saved.csv", notes), read_ratings(tmp_path, notes))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("b,nurse,1,0000,stay-0,1,3", "MD or non-MD"),
        ("b,MD,1,0000,stay-0,maybe,3", "yes or no"),
        ("b,MD,1,0000,stay-0,1,80", "from 1 to 5"),
        ("b,MD,-1,0000,stay-0,1,3", "from 1 to 1000"),
        (",MD,1,0000,stay-0,1,3", "no rater"),
        ("A,non-MD,2,0001,stay-2,1,3", "both groups"),
        ("b,MD,1,0001,stay-2,1,3", "two different notes"),
        ("b,MD,2,0000,stay-0,1,3", "two case numbers"),
        ("a,MD,1,0000,stay-0,0,3", "two different answers"),
        ("a,MD,2,1,stay-2,1,3", "1 of 2 rated cases are not test notes"),
    ],
)
def test_a_wrong_table_is_explained(tmp_path, notes, second, message):
    path = tmp_path / "answers.csv"
    path.write_text(
        f"rater,group,case,patient_id,visit_id,answer,confidence\na,MD,1,0000,stay-0,1,3\n{second}\n"
    )
    with pytest.raises(UserError, match=message):
        read_ratings(path, notes)


def test_ratings_of_other_outcomes_or_none_are_refused(study, tmp_path, notes):
    with pytest.raises(UserError, match="no answers yet"):
        read_ratings(tmp_path, notes)
    with pytest.raises(UserError, match="another note or outcome"):
        read_ratings(FIXTURE, notes.assign(readmitted=0))
