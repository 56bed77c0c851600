"""A run holds new data to what it learned from, and refuses nothing that is fine."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import medcas_jax
from medcas_jax import UserError
from medcas_jax.commands import eval_medcas, predict_medcas
from medcas_jax.inputs.giveaways import giveaways
from medcas_jax.runs import reading, saving

CHANGES = [
    ("sodium", lambda rows: rows.assign(sodium=2.3 * rows["sodium"])),
    ("sodium", lambda rows: rows.assign(sodium=np.nan)),
    ("sodium", lambda rows: rows.assign(sodium="normal")),
    ("sodium", lambda rows: rows.assign(sodium=rows["sodium"].mask(rows["admit_time"] > "2022", 13.8))),
    ("crp", lambda rows: rows.assign(crp=rows["crp"] / 10)),
    ("ward", lambda rows: rows.replace({"ward": {"ICU": "Intensive care"}})),
    ("ward", lambda rows: rows[rows["ward"] == "03"].head(1).assign(ward=3)),
    ("admission_type", lambda rows: rows.replace({"admission_type": {"emergency": "EW EMER."}})),
    ("age", lambda rows: rows.head(1).drop(columns="age")),
    ("sex", lambda rows: rows.drop(columns="sex")),
    ("length_of_stay", lambda rows: rows.drop(columns="discharge_time")),
    ("deaths", lambda rows: rows.drop(columns="death_time")),
    ("codes", lambda rows: rows.assign(code_system="local").head(3)),
    ("codes", lambda rows: rows.assign(code="650")),
    ("codes", lambda rows: rows.assign(code=None)),
]
NO_CHANGES = [
    lambda rows: rows,
    lambda rows: rows[rows["death_time"].isna()],
    lambda rows: rows[rows["age"] >= 85],
    lambda rows: rows[(rows["ward"] == "ICU") & (rows["sex"] == "F")],
    lambda rows: rows.assign(sodium=rows["sodium"] - 5, crp=1.6 * rows["crp"], age=rows["age"] - 10),
    lambda rows: rows.assign(sodium=rows["sodium"].mask(rows["admit_time"].dt.day < 15)),
    lambda rows: rows.assign(ward=rows["ward"].str.lower().mask(rows["admit_time"].dt.day < 5, "new wing")),
    lambda rows: rows.assign(sodium=rows["sodium"].astype(str) + " mmol/L"),
    lambda rows: rows.head(1).assign(sodium=9999, crp=np.nan, ward="new wing", code="650"),
]


@pytest.mark.parametrize(("name", "change"), CHANGES)
def test_a_change_is_refused_by_name_until_it_is_allowed(model, other, name, change):
    with pytest.raises(UserError, match=f"--allow_changes={name} "):
        model.predict(change(other))
    assert "Risks may be off" in " ".join(model.predict(change(other), allow_changes=[name]).attrs["notes"])


@pytest.mark.parametrize("change", NO_CHANGES)
def test_another_mix_of_patients_is_no_change(model, other, change):
    assert not reading.allowed_changes(model.run, reading.read_cohort(model.run, change(other)))


def test_a_patient_alone_gets_the_forecast_that_the_whole_file_gives(model, other):
    whole = model.predict(other).set_index("patient_id")["p_180d"]
    for patient in whole.index[:12]:
        assert model.predict(other[other["patient_id"] == patient])["p_180d"][0] == pytest.approx(
            whole[patient]
        )


def test_another_unit_is_refused_even_for_one_patient(own, other, fit):
    model = fit(own.assign(crp=own["crp"].astype(str) + " mg/L"), "constant")
    with pytest.raises(UserError, match="crp is in another unit"):
        model.predict(other.head(1).assign(crp="2.1 mg/dL"))


def test_a_covariate_may_be_left_out_only_by_name(model, other):
    lacking = other.drop(columns="sodium")
    with pytest.raises(UserError, match="no column sodium"):
        model.predict(lacking, allow_changes="ward")
    with pytest.raises(UserError, match="Choose from: sodium"):
        model.predict(other, allow_changes="natrium")
    found = model.predict(lacking, allow_changes="sodium,ward")
    pd.testing.assert_frame_equal(found, model.predict(other.assign(sodium=np.nan), allow_changes="sodium"))


def test_every_way_in_holds_data_to_the_run(model, other, tmp_path, capsys):
    changed = other.drop(columns="death_time")
    cohort = medcas_jax.load_cohort(changed, rules=model.run.rules)
    for call in (model.evaluate, model.recalibrate, lambda data: model.forecast(data, [0], [30])):
        with pytest.raises(UserError, match="no deaths"):
            call(cohort)
    changed.to_csv(tmp_path / "site.csv", index=False)
    saving.write_run(model.run, tmp_path)
    for command, out in ((predict_medcas, "calls.csv"), (eval_medcas, "scores")):
        flags = [f"--run={tmp_path}", f"--out={tmp_path / out}"]
        assert command.main([*flags, f"--data={tmp_path}/site.csv"]) == 2
        assert "--allow_changes=deaths" in capsys.readouterr().err
    flags = [f"--run={tmp_path}", f"--out={tmp_path}/calls.csv", "--reasons=0"]
    assert predict_medcas.main(flags) == 2 and "Give --data" in capsys.readouterr().err
    assert not predict_medcas.main([*flags, f"--data={tmp_path}/site.csv", "--allow_changes=deaths"])


def test_discharge_status_is_a_category_where_the_stays_have_it(model, own, fit):
    cohort = medcas_jax.load_cohort(own)
    status = np.where(cohort.stays.index % 2, "1", "62")
    trained = medcas_jax.fit(
        dataclasses.replace(cohort, stays=cohort.stays.assign(discharge_status=status)), model="constant"
    )
    assert [one.levels for one in trained.run.inputs if one.name == "discharge_status"] == [["1", "62"]]
    with pytest.raises(UserError, match="no discharge_status"):
        trained.predict(own)


def test_a_date_that_the_records_do_not_reach_is_refused(model, other):
    unstated = other.drop(columns="followup_end")
    for records in (other, unstated):
        with pytest.raises(UserError, match="days before --as_of"):
            model.predict(records, as_of="2025-06-30")
    assert len(model.predict(unstated, as_of="2025-06-30", followup_end="2025-06-30"))
    one = unstated[unstated["death_time"].isna()].head(1)
    assert len(model.predict(one, as_of=one["discharge_time"].iloc[0] + pd.Timedelta(days=100))) == 1
    times = ["admit_time", "discharge_time", "death_time"]
    shifted = unstated.assign(**{name: unstated[name] + pd.Timedelta(days=40_000) for name in times})
    with pytest.raises(UserError, match="shifts each patient's dates"):
        model.predict(shifted, as_of="2130-01-01")


def test_a_cohort_without_readmissions_is_refused(own, fit):
    with pytest.raises(UserError, match="no readmissions"):
        fit(own.assign(patient_id=own["patient_id"] + own["visit_id"]), "constant")


@pytest.mark.parametrize(
    "leak",
    [
        lambda stays: stays["days"].where(stays["next_stay"] >= 0),
        lambda stays: ((stays["next_stay"] >= 0) & (stays["days"] <= 30)).map({True: "yes", False: "no"}),
    ],
)
def test_a_covariate_that_gives_the_outcome_away_is_named(model, own, leak, caplog):
    cohort = medcas_jax.load_cohort(own, rules=model.run.rules)
    assert not giveaways(model.run.inputs, cohort)
    medcas_jax.fit(
        dataclasses.replace(cohort, covariates=cohort.covariates.assign(crp=leak(cohort.stays))),
        model="constant",
    )
    assert "The covariate crp all but gives the outcome away" in caplog.text


def test_odd_values_are_counted_and_the_report_hides_a_small_count(own, fit, caplog, tmp_path):
    first = own["patient_id"] == own["patient_id"].iloc[0]
    fit(own.assign(sodium=own["sodium"].mask(first, 9999)), "constant").save(tmp_path)
    assert f"sodium: {own['visit_id'][first].nunique()} far from all usual values" in caplog.text
    assert "sodium: &lt;11 far from all usual values" in (tmp_path / "report.html").read_text()
