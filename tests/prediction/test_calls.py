"""Call lists, their page, and what a forecast says in words. A quick model stands in for MEDCAS."""

import numpy as np
import pandas as pd
import pytest

import medcas_jax
from medcas_jax import UserError
from medcas_jax.codes.background import is_background
from medcas_jax.commands import predict_medcas
from medcas_jax.prediction.typical import typical_value
from medcas_jax.runs import saving
from medcas_jax.runs.run import Run
from tests.browser import browser  # noqa: F401

DATE = "2022-06-30"
END = pd.Timestamp(DATE) + pd.Timedelta(seconds=86_399)
MARKUP = "</script><img src=x onerror=alert(1)>"
KEYS = ["patient_id", "visit_id"]


@pytest.fixture(scope="module")
def records(visits):
    """With few codes, and a sodium that is low in those who come back often."""
    common = ["4280", *visits["code"].value_counts().index[:14]]
    codes = visits["code"].where(visits["code"].isin(common)).mask(visits.index % 300 == 0, "1749")
    visits = visits.assign(code=codes)
    stays = visits.groupby("patient_id")["visit_id"].transform("nunique")
    noise = visits.groupby(KEYS).ngroup() * 7 % 9
    return visits.assign(sodium=(140 - stays.clip(upper=8) + noise).astype(str) + " mmol/L")


@pytest.fixture(scope="module")
def quick(records):
    return medcas_jax.fit(records, model="counts-logistic", covariates=["sodium"])


@pytest.fixture(scope="module")
def everyone(quick, records):
    return quick.predict(records, as_of=DATE, reasons="all")


def test_a_list_starts_with_what_a_caller_needs(everyone, records):
    first = ["rank", "patient_id", "discharge_time", "days_at_home", "risk", "likely_reason", "as_of"]
    assert list(everyone)[:7] == first and set(everyone["as_of"]) == {DATE}
    np.testing.assert_array_equal(everyone["risk"], everyone["p_30d"].fillna(everyone["p_by_horizon"]))
    left = records[records["discharge_time"] <= END].groupby("patient_id")["discharge_time"].max()
    assert list(everyone["discharge_time"]) == list(left[everyone["patient_id"]])


def test_a_short_list_is_the_top_of_the_whole_one_without_those_called(quick, records, everyone, tmp_path):
    recent = everyone[everyone["days_at_home"] <= 60]
    earlier_stay = recent.iloc[[2]].assign(visit_id="no such stay")
    pd.concat([recent.head(2), earlier_stay]).to_csv(tmp_path / "called.csv")
    rules = {"limit": 5, "within_days": 60, "skip": tmp_path / "called.csv"}
    found = quick.predict(records, as_of=DATE, reasons="auto", **rules)
    pd.testing.assert_frame_equal(
        found, recent[2:7].reset_index(drop=True).assign(rank=found["rank"]), atol=1e-5
    )
    assert list(found["rank"]) == [1, 2, 3, 4, 5] and found.attrs["weeks"] == everyone.attrs["weeks"]
    notes = " ".join(found.attrs["notes"])
    assert "2 already called" in notes and "records lack: 1." in notes


def test_a_list_may_be_empty_and_so_may_the_stays_to_skip(quick, records, tmp_path):
    (tmp_path / "called.csv").write_text("patient_id,visit_id\n")
    rules = {"within_days": 0, "skip": tmp_path / "called.csv"}
    assert quick.write_call_list(records, DATE, tmp_path / "calls.html", **rules).empty
    assert "Nobody is on this list" in (tmp_path / "calls.html").read_text()


@pytest.mark.parametrize("rule", [{"limit": 0}, {"limit": 2.5}, {"within_days": -1}, {"in_hospital": "no"}])
def test_rules_that_make_no_sense_are_refused(quick, records, rule):
    with pytest.raises(UserError, match=next(iter(rule))):
        quick.predict(records, as_of=DATE, **rule)


def test_those_in_hospital_are_forecast_as_if_discharged_with_nothing_yet_known(quick, records):
    stays = records[records["discharge_time"].between("2022-07-01", "2022-07-20")]
    records = records.assign(
        admit_time=records["admit_time"].mask(records.index.isin(stays.index), END - pd.Timedelta(days=2))
    )
    found, at_home = (quick.predict(records, as_of=DATE, in_hospital=flag) for flag in (True, False))
    inside = found[found["in_hospital"] == 1].set_index("patient_id")
    assert len(inside) == len(found) - len(at_home) > 0 and found.attrs["weeks"] == at_home.attrs["weeks"]
    assert inside["discharge_time"].isna().all() and not inside[["is_coded", "days_at_home"]].any(axis=None)
    known = records[records["admit_time"] <= END].copy()
    known.loc[known["discharge_time"] > END, ["discharge_time", "code", "sodium"]] = [END, None, None]
    discharged = quick.predict(known, as_of=DATE).set_index("patient_id")
    np.testing.assert_allclose(inside["risk"], discharged["risk"][inside.index], atol=1e-5)


def test_a_covariate_and_the_earlier_stays_are_reasons_that_editing_the_file_bears_out(
    quick, records, everyone
):
    said = pd.wide_to_long(everyone, ["reason", "effect"], "patient_id", "place", "_").dropna(subset="reason")
    assert (said["effect"].abs() >= np.clip(said["risk"] / 20, 0.0005, 0.005) - 1e-6).all()
    scale = next(one.scale for one in quick.run.inputs if one.name == "covariate:sodium")
    typical = np.interp(0, scale.scores, scale.knots)
    for kind in ("sodium", "earlier stay"):
        row = said[said["reason"].str.contains(kind)].reset_index().iloc[0]
        own = records[(records["patient_id"] == row.patient_id) & (records["admit_time"] <= END)]
        last = own[own["visit_id"] == row.visit_id]
        sodium = last["sodium"].iloc[0]
        if kind == "sodium":
            assert row.reason == f"sodium: {sodium.split()[0]} (typical: {typical:.0f})"
            edited = own.replace({"sodium": {sodium: f"{typical} mmol/L"}})
        else:
            edited = own[own["admit_time"] >= last["admit_time"].min()]
        assert row.effect == pytest.approx(row.risk - quick.predict(edited, as_of=DATE)["risk"][0], abs=1e-5)


def test_results_and_drugs_are_reasons_that_editing_the_events_bears_out(records):
    stays = records.drop_duplicates(KEYS).dropna(subset="discharge_time")
    is_back = stays.groupby("patient_id")["admit_time"].shift(-1) < stays["discharge_time"] + pd.Timedelta(
        days=60
    )
    at = stays[["patient_id"]].assign(time=stays["admit_time"])
    urea = at.assign(code="urea", value=6.0 + 5 * is_back + stays.index % 7)
    events = pd.concat(
        [urea, at[is_back ^ (stays.index % 5 == 0)].assign(code="furosemide")], ignore_index=True
    )
    model = medcas_jax.fit(records, model="counts-logistic", events=events)
    found = model.predict(records, events=events, as_of=DATE, limit=10, reasons="all")
    said = pd.wide_to_long(found, ["reason", "effect"], "patient_id", "place", "_").dropna(subset="reason")
    typical = typical_value(model.run.vocabulary.events[0].values)
    for code in ("urea", "furosemide"):
        row = said[said["reason"].str.startswith(code)].reset_index().iloc[0]
        own = events[(events["patient_id"] == row.patient_id) & (events["time"] <= END)].sort_values("time")
        latest = own.index[own["code"] == "urea"][-1]
        edited = own.assign(value=own["value"].mask(own.index == latest, typical))
        if code == "urea":
            assert row.reason == f"urea: {own['value'][latest]:g} (typical: {typical:.3g})"
        else:
            edited = own[own["code"] != code]
        theirs = records[records["patient_id"] == row.patient_id]
        without = model.predict(theirs, events=edited, as_of=DATE)["risk"][0]
        assert row.effect == pytest.approx(row.risk - without, abs=1e-5)


def test_new_groups_are_those_of_no_stay_so_far(quick, records):
    found, cohort = quick.predict(records, all_visits=True), medcas_jax.load_cohort(records)
    has = pd.DataFrame(
        cohort.groups.toarray(), pd.MultiIndex.from_frame(cohort.stays[KEYS]), cohort.group_names
    )
    had = has.groupby("patient_id").cummax().stack()
    for at in (1, 10):
        seen = had.loc[pd.MultiIndex.from_frame(found[[*KEYS, f"group_{at}"]])]
        assert list(found[f"is_new_{at}"] == 0) == list(seen)
    assert 0 < found["is_new_10"].mean() < 1


def forecasting(monkeypatch, change):
    look_ahead = Run.look_ahead

    def changed(*arguments, **options):
        outlook = look_ahead(*arguments, **options)
        return outlook._replace(forecast=change(outlook.forecast))

    monkeypatch.setattr(Run, "look_ahead", changed)


def test_the_likely_reason_is_the_principal_diagnosis_where_that_is_forecast(
    quick, records, monkeypatch, tmp_path
):
    def with_principal(forecast):
        chances = np.where(forecast.group_names == "dx:108", 0.6, 0.4 / len(forecast.group_names))
        return forecast._replace(principal_probs=np.tile(chances, (len(forecast.rows), 1)))

    forecasting(monkeypatch, with_principal)
    row = quick.write_call_list(records, DATE, tmp_path / "calls.html", limit=1).iloc[0]
    assert (row.principal_1, row.p_principal_1, row.likely_reason) == ("dx:108", 0.6, row.principal_label_1)
    page = (tmp_path / "calls.html").read_text()
    assert "heart failure" in row.likely_reason and "would be for" in page and "to watch" not in page


def test_otherwise_it_is_neither_background_nor_a_past_illness(quick, records, everyone, monkeypatch):
    vocabulary = quick.run.vocabulary
    background = np.array(vocabulary.group_labels)[is_background(vocabulary.group_names)]
    assert everyone["label_1"].isin(background).any() and not everyone["likely_reason"].isin(background).any()
    assert "principal_1" not in everyone
    forecasting(
        monkeypatch,
        lambda one: one._replace(group_probs=np.where(one.group_names == "dx:24", 0.99, one.group_probs / 2)),
    )
    own = records[records["patient_id"] == everyone["patient_id"][0]].drop_duplicates("visit_id")
    past, present = (quick.predict(own.assign(code=code), as_of=DATE).iloc[0] for code in ("V103", "1749"))
    assert past.label_1 == present.likely_reason == "Cancer of breast" != past.likely_reason


def test_a_page_near_the_horizon_gives_the_risk_of_the_days_left_and_no_wait(
    quick, records, everyone, tmp_path
):
    row = everyone[everyone["risk_days"].between(2, 25)].iloc[0]
    quick.write_patient_page(records, row.patient_id, tmp_path / "page.html", as_of=DATE)
    page = (tmp_path / "page.html").read_text()
    assert f"back in {row.risk_days:.0f} days" in page and "mean wait" not in page


def test_lace_gives_its_score_as_the_reason_and_folds_give_pages(records, tmp_path):
    lace = medcas_jax.fit(records, model="lace", folds=2)
    found = lace.write_call_list(records, DATE, tmp_path / "calls.html", limit=1)
    assert found["reason_1"][0].startswith("LACE score: ") and found["reason_code_1"].isna().all()


def test_a_model_without_risks_cannot_choose_whom_to_call(records, tmp_path):
    frequent = medcas_jax.fit(records, model="frequent")
    with pytest.raises(UserError, match="no risks"):
        frequent.write_call_list(records, DATE, tmp_path / "calls.html", within_days=30)


def test_the_page_sorts_searches_and_opens_each_patient(quick, records, everyone, tmp_path, browser):  # noqa: F811
    records.replace({"patient_id": {everyone["patient_id"][1]: MARKUP}}).to_csv(tmp_path / "visits.csv")
    (tmp_path / "run").mkdir()
    saving.write_run(quick.run, tmp_path / "run")
    flags = [f"--run={tmp_path}/run", f"--data={tmp_path}/visits.csv", f"--as_of={DATE}", "--limit=3"]
    assert not predict_medcas.main([*flags, f"--out={tmp_path}/calls.html"])
    top = everyone.head(3).replace({everyone["patient_id"][1]: MARKUP})
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "calls.html").as_uri())
    listed = page.locator(".calls a:visible").all_inner_texts
    assert listed() == list(top["patient_id"]) and not page.locator("img").count()
    assert page.locator(".calls strong").all_inner_texts() == [f"{risk:.0%}" for risk in top["risk"]]
    page.get_by_role("button", name="Days at home").click()
    assert listed() == list(top.sort_values("days_at_home")["patient_id"])
    page.get_by_role("searchbox").fill("ONERROR")
    assert listed() == [MARKUP]
    page.click("#call-2 strong")
    shown, row = page.locator("article:visible"), top.iloc[1]
    assert page.locator("h1:visible").all_inner_texts() == [f"Patient {MARKUP}"]
    assert shown.locator(".figures strong").first.inner_text() == f"{row.risk:.0%}"
    assert f"{row.reason_1}\t{100 * row.effect_1:+.1f}" in shown.inner_text()
    page.emulate_media(media="print")
    assert MARKUP in page.locator(".running:visible").inner_text()
    page.go_back()
    assert listed() == [MARKUP] and len(requests) == 1
