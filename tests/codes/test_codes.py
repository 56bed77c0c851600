import pytest

from medcas_jax.codes import maps
from medcas_jax.errors import UserError
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.options import CohortRules
from medcas_jax.records.selection import stays_with
from tests.records.invented import codes_of, flow, frame


def load(*visits, **options):
    """A visit is its codes with spaces between, each perhaps with `,system` and `,group`."""
    lines = [f"p,{n},2020-0{n + 1}-01,{code}" for n, codes in enumerate(visits) for code in codes.split()]
    header = "patient_id,visit_id,admit_time,code,code_system,code_group"
    return load_cohort(frame("\n".join(lines), header), **options)


def groups(cohort):
    return dict(zip(cohort.code_names.tolist(), cohort.group_names[cohort.code_groups].tolist(), strict=True))


def test_a_code_is_known_by_system_and_code_together():
    cohort = load("311,icd9cm 311,icd9pcs e888.9,ICD-9-CM E88.89,ICD10CM 0389,icd9cm 389,icd9cm A.b,Local")
    assert groups(cohort) == {
        "icd10cm:E8889": "dx:58",
        "icd9cm:0389": "dx:2",
        "icd9cm:311": "dx:657",
        "icd9cm:389": "dx:94",
        "icd9cm:E8889": "dx:2603",
        "icd9pcs:311": "pr:icd9-31",
        "local:A.b": "local:A.b",
    }
    assert cohort.group_names[~cohort.is_target] == ["pr:icd9-31"]


def test_new_codes_take_their_relatives_group_or_their_category():
    cohort = load("N18.30 F32.A U07.1", code_system="icd10cm")
    assert list(groups(cohort).values()) == ["dx:657", "dx:158", "dx:U07"]
    assert flow(cohort)["Not in the CCS map: grouped with its nearest relatives"] == 2
    assert flow(cohort)["Not in the CCS map: its ICD category is its group"] == 1


def test_an_unknown_icd9_category_does_not_pass_for_a_ccs_group():
    assert groups(load("108.1,icd9cm")) == {"icd9cm:1081": "dx:icd9-108"}


def test_procedures_are_forecast_only_when_asked():
    cohort = load("02HV33Z,icd10pcs", rules=CohortRules(targets="all"))
    assert cohort.group_names[cohort.is_target] == ["pr:54"]


def test_a_missing_system_is_told_from_the_codes_and_their_visit():
    cohort = load("4280 311 E8889", "I50.9 E8889")
    assert codes_of(cohort, 0) == ["icd9cm:311", "icd9cm:4280", "icd9cm:E8889"]
    assert codes_of(cohort, 1) == ["icd10cm:E8889", "icd10cm:I509"]
    assert codes_of(load("486,9 I509,10 02HV33Z,10"), 0) == ["icd10cm:I509", "icd10pcs:02HV33Z", "icd9cm:486"]


@pytest.mark.parametrize(
    "visits", [["311"], ["E8889"], ["4280", "I509", "E8889"], ["25000 3893 311"], ["flu"]]
)
def test_a_system_that_cannot_be_told_is_asked_for(visits):
    with pytest.raises(UserError, match=r"column code: the system of '\w+' cannot be told.*--code_system"):
        load(*visits)


def test_a_column_named_for_one_version_may_hold_the_other():
    cohort = load("I509 V5861 4280", code_system="icd10cm")
    assert codes_of(cohort, 0) == ["icd10cm:I509", "icd9cm:4280", "icd9cm:V5861"]
    assert flow(cohort)["Fits only the other ICD version: read as that"] == 1


def test_a_vague_label_takes_the_default_and_a_strange_one_is_its_own_system():
    cohort = load("311,ICD9 I10,http://hl7.org/fhir/sid/icd-10-cm", code_system="icd9pcs")
    assert codes_of(cohort, 0) == ["icd10cm:I10", "icd9pcs:311"]
    assert codes_of(load("486,icd9c"), 0) == ["icd9c:486"]


def test_lost_zeros_are_asked_about():
    with pytest.raises(UserError, match=r"'389' looks like .* --leading_zeros=restore"):
        load("389 4280", code_system="icd9cm")
    assert list(groups(load("389", code_system="icd9cm", leading_zeros="restore"))) == ["icd9cm:0389"]
    # 008.45 or 084.5.
    assert list(groups(load("845", code_system="icd9cm", leading_zeros="restore"))) == ["icd:845"]
    assert list(groups(load("389", code_system="icd9cm", leading_zeros="keep"))) == ["icd9cm:389"]


def test_a_dot_shows_the_lost_zeros_and_a_float_loses_its_tail():
    assert list(groups(load("38.9 4280.0 428.0", code_system="icd9cm"))) == ["icd9cm:0389", "icd9cm:4280"]


def test_the_users_groups_are_kept_for_prediction():
    cohort = load("4280,icd9cm,Heart 486,icd9cm")
    assert groups(cohort) == {"icd9cm:4280": "Heart", "icd9cm:486": "dx:122"}
    assert groups(load("4280,icd9cm", custom_groups=cohort.custom_groups)) == {"icd9cm:4280": "Heart"}
    for other in ("4280", "428.0"):
        with pytest.raises(UserError, match="more than one code_group"):
            load(f"4280,icd9cm,Heart {other},icd9cm,Lung")


def test_the_first_listed_diagnosis_goes_by_rank_and_not_by_row():
    table = frame(
        "p,a,2020-01-01,486,2\np,a,2020-01-01,311,1", "patient_id,visit_id,admit_time,code,code_rank"
    )
    ranked = load_cohort(table, code_system="icd9cm")
    assert stays_with(ranked, ["dx:657"], primary=True) == [True]
    assert (stays_with(ranked, ["486"], primary=True), stays_with(ranked, ["486"])) == ([False], [True])
    assert load_cohort(table.drop(columns="code_rank"), code_system="icd9cm").stays["primary_code"][0] == -1


def test_labels_are_rid_of_their_misprints():
    labels = maps.built_in("icd10cm").labels
    assert labels["90"].endswith("sexually transmitted disease)")
    assert (labels["79"], labels["2601"]) == ("Parkinson's disease", "E Codes: Cut/pierce")


def in_one_cell(cell, system=None):
    table = frame("p,a,2020-01-01", "patient_id,visit_id,admit_time").assign(code=[cell])
    return load_cohort(table, code_system=system)


@pytest.mark.parametrize(
    "cell",
    [
        "J189|I509",
        "J18.9; I50.9",
        "J189 I509",
        "J189,I509,",
        "['J18.9', 'I50.9']",
        "J18.9†I50.9*",
        ["J189", "I509"],
    ],
)
def test_a_cell_may_hold_several_codes_in_their_order(cell):
    cohort = in_one_cell(cell)
    assert codes_of(cohort, 0) == ["icd10cm:I509", "icd10cm:J189"]
    assert cohort.code_names[cohort.stays["primary_code"][0]] == "icd10cm:J189"


@pytest.mark.parametrize(
    ("cell", "system", "names"),
    [
        ("E11 649", "icd10cm", ["icd10cm:E11649"]),
        ("428,0", "icd9cm", ["icd9cm:4280"]),
        ("D51.0 Vitamin B12 deficiency", "icd10cm", ["icd10cm:D510"]),
        ("I509;invl", "icd10cm", ["icd10cm:I509"]),
        ("44054006 38341003", "snomed", ["snomed:38341003", "snomed:44054006"]),
        ("Diabetes, type 2", "local", ["local:Diabetes, type 2"]),
    ],
)
def test_a_cell_is_parted_only_where_it_is_a_list(cell, system, names):
    assert codes_of(in_one_cell(cell, system), 0) == names


@pytest.mark.parametrize("label", ["ICD-10", "ICD-10-GM", "icd10am", "ICD-10-CA", "ICD-10-WHO", "CIM-10"])
def test_icd10_as_the_rest_of_the_world_writes_it(label):
    cohort = load(
        " ".join(
            f"{code},{label}"
            for code in ["I64", "E14.9", "F00.1*", "G30.1†", "J46", "B24", "I10X", "I50.-", "U69.00!"]
        )
    )
    found = {name.removeprefix("icd10cm:"): group[3:] for name, group in groups(cohort).items()}
    expected = {
        "I64": "109",
        "E149": "49",
        "F001": "653",
        "G301": "653",
        "J46": "128",
        "B24": "5",
        "I10": "98",
    }
    assert found == expected | {"I50": "108", "U6900": "U69"}
    assert cohort.stays["charlson"][0] == 1 + 1 + 1 + 1 + 6 + 1


@pytest.mark.parametrize("others", ["I50.9", "I50.9 4280"])
def test_the_dots_place_tells_the_version(others):
    found = groups(load("E87.20 E872.0", others))
    assert (found["icd10cm:E8720"], found["icd9cm:E8720"]) == ("dx:55", "dx:2616")


def test_a_new_icd10_code_without_its_dot_is_not_taken_for_icd9():
    assert groups(load("I509 E8720", "E8721"))["icd10cm:E8720"] == "dx:55"


def test_text_that_is_no_code_of_its_system_is_counted_and_is_no_group():
    cohort = load("I509 invl 99999 UNKNOWN", code_system="icd10cm")
    assert (list(groups(cohort)), flow(cohort)["Has not the form of a code of its system"]) == (
        ["icd10cm:I509"],
        3,
    )
    with pytest.raises(UserError, match="nor are most others"):
        load(" ".join(f"4405400{n}" for n in range(10)), code_system="icd10cm")


def test_drugs_and_results_are_never_forecast():
    cohort = load("I509,icd10cm saline,rxnorm 2951-2,LOINC 93000,cpt", targets="all")
    assert cohort.group_names[cohort.is_target].tolist() == ["cpt:93000", "dx:108"]


def test_a_zero_kept_in_one_column_says_nothing_of_another():
    table = frame("p,a,2012-01-01,0389,389", "patient_id,visit_id,admit_time,DX1,DX2")
    with pytest.raises(UserError, match=r"column DX2: '389' looks like"):
        load_cohort(table, columns="icd9cm=DX*")


@pytest.mark.parametrize(
    ("codes", "points"), [("I509", 2), ("I509 J449", 5), ("F0390", 3), ("K7290", 5), ("K259 N185", 0)]
)
def test_lace_has_its_own_weights(codes, points):
    assert load(codes).stays["lace"].tolist() == [3 + points]
