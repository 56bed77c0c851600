import pytest

from medcas_jax.codes.descriptions import describe


@pytest.mark.parametrize(
    ("name", "words", "written"),
    [
        ("icd9cm:32723", "Obstructive sleep apnea", "327.23"),
        ("icd9cm:V103", "Personal history of", "V10.3"),
        ("icd9cm:E8497", "residential institution", "E849.7"),
        ("icd9cm:311", "Depressive", "311"),
        ("icd10cm:E8720", "Acidosis", "E87.20"),
        ("icd10cm:N183", "stage 3", "N18.3"),  # Divided in 2020.
        ("icd9pcs:3995", "Hemodialysis", "39.95"),
        ("icd10pcs:5A1D70Z", "Urinary Filtration", "5A1D70Z"),
    ],
)
def test_a_code_has_its_own_description_and_its_dot(name, words, written):
    text = describe(name, "its group")
    assert words in text and text.endswith(f"[{written}]") and "its group" not in text


def test_a_code_that_no_list_has_is_not_passed_off_as_its_group():
    assert describe("icd10cm:Z85", "Cancer") == "Code Z85, in the group Cancer"
    assert describe("ward:12345", "ward:12345") == "Code 12345"
