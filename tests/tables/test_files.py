"""Files as people save them, and damaged ones."""

import gc
import gzip
import io
import re
import tempfile
import types
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medcas_jax.errors import UserError
from medcas_jax.records.loading import load_cohort
from medcas_jax.storage import files
from medcas_jax.tables import limits
from medcas_jax.tables.reading import read_batches, read_table
from tests.records.invented import CLEAN, codes_of, rows

HEADER, BODY = CLEAN.split("\n", 1)
TABLE = pd.read_csv(io.StringIO(CLEAN), dtype=str)


def load(tmp_path, content, name="visits.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_cohort(tmp_path / name, **options)


def with_dates(day, clock=" %H:%M"):
    formats = {"admit_time": day + clock, "discharge_time": day + clock, "death_time": day}
    spelled = {name: pd.to_datetime(TABLE[name]).dt.strftime(way) for name, way in formats.items()}
    return TABLE.assign(**spelled).to_csv(index=False)


def in_digits(zero, *names):
    digits = {ord("0") + digit: zero + digit for digit in range(10)}
    return TABLE.assign(**{name: TABLE[name].str.translate(digits) for name in names}).to_csv(index=False)


def workbook():
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as writer:
        pd.DataFrame({"About": ["An extract"]}).to_excel(writer, sheet_name="Read me")
        typed = TABLE.astype({"admit_time": "datetime64[s]", "death_time": "datetime64[s]", "age": float})
        typed.to_excel(writer, sheet_name="Visits", startrow=2, startcol=1)
    return buffer.getvalue()


SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("70.5", "70,5"),
    "a comma in a name": TABLE.assign(**{"Weight, kg": "1"}).to_csv(sep=";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "Windows encoding": CLEAN.encode("cp1252"),
    "Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "header case": HEADER.title().replace("_", " ") + "\n" + BODY,
    "camel case": HEADER.title().replace("_", "") + "\n" + BODY,
    "title": 'Extract; by patient_id, 12" report\n\n' + CLEAN,
    "empty rows": HEADER + "\n\n" + BODY.replace("\n", "\n,,,,,,,,,\n  \n"),
    "rule and footer": HEADER + "\n-----,----\n" + BODY + "\n(5 rows affected)\n",
    "totals": CLEAN + "Total,,,,,,,337,,\nGrand total: 5 rows\n",
    "NULL": TABLE.to_csv(index=False, na_rep="NULL"),
    "NA, quotes and an index": TABLE.to_csv(na_rep="NA", quoting=1),
    "full-width digits": in_digits(0xFF10, "admit_time", "age"),
    "day first": with_dates("%d/%m/%Y"),
    "day first with dots": with_dates("%d.%m.%Y"),
    "month first": with_dates("%m/%d/%Y", " %I:%M:%S %p"),
    "short years": with_dates("%m/%d/%y"),
    "month names": with_dates("%B %d, %Y"),
    "weekday": with_dates("%a, %d %b %Y"),
    "SAS": with_dates("%d%b%Y", ":%H:%M:%S"),
    "short years and month names": with_dates("%d-%b-%y"),
    "compact": with_dates("%Y%m%d", "%H%M%S"),
    "UTC": with_dates("%Y-%m-%d", "T%H:%M:%S.000Z"),
    "offset": with_dates("%Y-%m-%d", " %H:%M:%S-05:00"),
    "nanoseconds": with_dates("%Y-%m-%d", " %H:%M:%S.000000000"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_gives_the_same_cohort(tmp_path, way):
    assert load(tmp_path, SAVED[way]).fingerprint == load_cohort(TABLE).fingerprint


def test_workbooks_gzip_and_globs_give_the_same_cohort(tmp_path):
    expected = load_cohort(TABLE).fingerprint
    assert load(tmp_path, workbook(), "visits.xlsx").fingerprint == expected
    assert load(tmp_path, gzip.compress(CLEAN.encode()), "VISITS.CSV.GZ").fingerprint == expected
    TABLE[:2].to_csv(tmp_path / "part1.csv")
    TABLE[2:].iloc[:, ::-1].to_csv(tmp_path / "part2.csv", sep=";")
    assert load_cohort(tmp_path / "part*.csv").fingerprint == expected


def test_a_dataframe_may_have_any_types():
    typed = TABLE.astype({"sex": "category", "age": "Float32", "race": object}).assign(
        admit_time=pd.to_datetime(TABLE["admit_time"]).dt.tz_localize("America/New_York"),
        death_time=pd.to_datetime(TABLE["death_time"]).dt.date,
    )
    assert load_cohort(typed.set_index("patient_id")).fingerprint == load_cohort(TABLE).fingerprint


def test_ids_are_never_rounded():
    table = TABLE[:1].assign(patient_id=-(2**63) + 1, visit_id=196201177000368.0)
    assert rows(load_cohort(table))[0][:2] == ("-9223372036854775807", "196201177000368")
    for rounded in (1.2345678901234567e18, "1.23457E+18"):
        with pytest.raises(UserError, match="rounded as a number"):
            load_cohort(table.assign(patient_id=rounded))


def test_ids_saved_as_floats_still_join(tmp_path):
    (tmp_path / "people.csv").write_text("MRN,sex\n7.0,F\n8.0,M\n")
    text = "MRN,visit_id,admit_time,code\n7,1.0,2020-01-01,I10\n8,2.0,2020-01-01,I10\n"
    cohort = load(tmp_path, text, columns="patient_id=MRN", patients=tmp_path / "people.csv")
    assert cohort.stays[["patient_id", "visit_id", "sex"]].values.tolist() == [
        ["7", "1", "F"],
        ["8", "2", "M"],
    ]


def test_zones_far_apart_are_brought_to_one_clock():
    table = TABLE[:1].assign(admit_time="2020-01-01T08:00+09:00", discharge_time="2020-01-01T18:00-05:00")
    assert load_cohort(table).stays["length_days"][0] == 1


def test_dates_that_could_be_either_way_need_the_flag(tmp_path):
    text = "patient_id,visit_id,admit_time,code\np,a,01/02/2020,I509\n"
    with pytest.raises(UserError, match=r"row 2, column admit_time: '01/02/2020' .* --date_order=dmy"):
        load(tmp_path, text)
    assert load(tmp_path, text, date_order="dmy").stays["admit_time"][0] == pd.Timestamp("2020-02-01")
    assert load(tmp_path, text, date_order="mdy").stays["admit_time"][0] == pd.Timestamp("2020-01-02")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CLEAN.replace("2020-03-02", "2020-02-30"),
            "row 5, column admit_time: '2020-02-30 23:00' is not a date",
        ),
        (
            "Title\n\n" + CLEAN.replace("2020-03-02 23:00", "43892"),
            "row 7, column admit_time: '43892' is not",
        ),
        (
            CLEAN.replace("2020-03-02", "25/03/2020").replace("2020-03-04", "03/26/2020"),
            "does not follow the order",
        ),
        (CLEAN.replace("2020-05-20", "1900-01-01"), "looks like a placeholder"),
        (CLEAN.replace("2020-03-04 10:00", "9999-12-31"), "cannot be the date of a visit"),
        (CLEAN.replace("7,a,2020-03", ",a,2020-03"), "row 5, column patient_id: empty"),
        (CLEAN.replace("81", "eighty"), "row 5, column age: 'eighty' is not a number"),
        (CLEAN[:-12], "row 6: 3 cells, where the header has 10"),
        (CLEAN.replace("F,Métis", 'F,"Métis', 1), "row 2, column race: .* a quote that never closes"),
        (CLEAN.replace("race", "Code"), "more than one column named (?i:code)"),
        (CLEAN.replace("death_time", "DOD"), "Add death_time=DOD to --columns"),
        (HEADER + "\n", "has no visits"),
        (HEADER, "has no (visits|rows)"),
        ("", "is empty"),
        (b"\x00\x01\x02\xff" * 50, "not a table of text"),
    ],
    ids=range(15),
)
def test_a_fault_is_named(tmp_path, content, message):
    with pytest.raises(UserError, match=rf"visits\.csv.*{message}"):
        load(tmp_path, content)


def test_a_message_never_quotes_a_note(tmp_path):
    note = "The patient says that she hears voices and has not slept."
    for text in (f"p,a,2020-01-01,{note},extra", f"p,a,{note},x"):
        for header in ("patient_id,visit_id,admit_time,text\n", ""):
            with pytest.raises(UserError) as caught:
                load(tmp_path, f"{header}{text}\n", notes=True)
            assert "voices" not in str(caught.value)


WIDE = """MRN;Encounter ID;Admit Date;Disch Date;ICD10_DX_10;ICD10_DX_2;ICD10_DX_1;ICD10_DX_ADMITTING_NOTE
1;a;20200101;20200103;I10;;I50.9;x
1;b;20200201;20200203;I10;J18.9;;x
"""


def test_the_suggested_mapping_reads_a_wide_extract(tmp_path):
    with pytest.raises(UserError, match=r"no column patient_id.* Its columns: MRN, Encounter ID") as caught:
        load(tmp_path, WIDE.replace("ICD10_DX_ADMITTING_NOTE", "Ward"))
    columns = re.search("--columns='(.*)'", str(caught.value))[1]
    people = pd.DataFrame({"mrn": [1, 1, 2], "death_time": [None, "2020-02-13", None], "sex": [2, 2, 1]})
    cohort = load_cohort(tmp_path / "visits.csv", columns=columns, patients=people, followup_end="2020-12-31")
    assert rows(cohort) == [("1", "a", "readmitted", 29), ("1", "b", "died", 10)]
    assert codes_of(cohort, 0) == ["icd10cm:I10", "icd10cm:I509"]
    assert cohort.code_names[cohort.stays["primary_code"]].tolist() == ["icd10cm:I509", "icd10cm:J189"]
    assert cohort.stays["sex"].tolist() == ["F", "F"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "admit_tme=x"}, "Did you mean admit_time"),
        ({"columns": "MRN=patient_id"}, "backwards|Did you mean patient_id"),
        ({"columns": "patient_id"}, "Write pairs"),
        ({"columns": "death_time=GONE"}, "has no column GONE"),
        ({"columns": "icd9cm=DX_*"}, r"has no column DX_\*"),
        ({"patients": pd.DataFrame({"patient_id": ["07"], "sex": ["F"]})}, "Do they match"),
        ({"visit_concepts": [9201]}, "goes with --dataset=omop"),
        ({"followup_end": "soon"}, "--followup_end is 'soon'"),
        ({"followup_end": "1999-01-01"}, "No visit is left"),
        ({"ccs": "nowhere"}, "none of HCUP's tables"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(UserError, match=message):
        load_cohort(TABLE, **options)


def test_what_we_write_reads_back(tmp_path):
    table = pd.DataFrame(
        {"id": ["=1+1", "'=x", "-5"], "text": ['a,"b"\nc', "@home", None], "n": [1.5, np.nan, 3]}
    )
    files.write_csv(tmp_path / "t.csv", table)
    found = read_table(tmp_path / "t.csv", {"id": "id", "text": "text"}, {"n": "n", "x": "x"})
    columns = {"id": found.text("id"), "text": found.text("text"), "n": found.numbers("n")}
    pd.testing.assert_frame_equal(pl.DataFrame(columns).to_pandas(), table)


def test_a_file_of_several_blocks_keeps_its_rows_and_their_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ROW_BYTES", 200)
    assert load(tmp_path, CLEAN + BODY * 5).fingerprint == load_cohort(TABLE).fingerprint
    with pytest.raises(UserError, match="row 32, column admit_time"):
        load(tmp_path, CLEAN + BODY * 5 + "9,a,never,,,,,,,\n")
    monkeypatch.setattr(limits, "ROWS", 20)
    with pytest.raises(UserError, match="more than 20 rows"):
        load(tmp_path, CLEAN + BODY * 5)


def test_a_note_under_any_name_counts_once_however_often_it_is_repeated(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ROW_BYTES", 4000)
    note = "Slept well.\n" * 100 + "Home."
    text = (
        "patient_id,visit_id,admit_time,Letter\n" + f'p,a,2020-01-01,"{note} "\np,a,2020-01-01,"{note}"\n' * 4
    )
    assert load(tmp_path, text, notes=True, columns="text=Letter").stays["text"].tolist() == [note]


def test_an_endless_line_is_refused(tmp_path):
    for start in (b"", CLEAN.encode()):
        with pytest.raises(UserError, match=r"too long|over 8 MiB"):
            load(tmp_path, gzip.compress(start + b"x" * (3 * limits.ROW_BYTES), 1), "visits.csv.gz")


WHOLE = {
    "csv": CLEAN.encode(),
    "tsv": with_dates("%d %b %Y").replace(",", "\t").encode("utf-16"),
    "csv.gz": gzip.compress(CLEAN.encode(), mtime=0),
    "parquet": TABLE.to_parquet(),
    "xlsx": workbook(),
}
damage = st.tuples(
    st.floats(0, 1),
    st.integers(0, 8) | st.just(10**6),
    st.binary(max_size=4) | st.sampled_from([b'"', b",", b"\n", b"\r", b";", b"9999", b":", b"-", b"e9"]),
)


@pytest.mark.parametrize("suffix", WHOLE)
@settings(max_examples=60)
@given(st.lists(damage, min_size=1, max_size=3))
def test_a_damaged_file_gives_a_cohort_or_a_message(suffix, harms):
    content = WHOLE[suffix]
    for share, length, insert in harms:
        at = int(share * len(content))
        content = content[:at] + insert + content[at + length :]
    with tempfile.TemporaryDirectory() as folder:
        try:
            cohort = load(Path(folder), content, f"visits.{suffix}")
        except UserError as error:
            assert str(error).count("\n") <= 1
        else:
            assert (cohort.stays["days"].dropna() >= 0).all()


@pytest.mark.parametrize("zones", [("America/New_York", "UTC"), ("Europe/London", "Europe/London")])
def test_a_frame_with_time_zones_gives_the_same_stays_as_its_csv(tmp_path, zones):
    pairs = zip(("admit_time", "discharge_time"), zones, strict=True)
    table = TABLE.assign(
        **{name: pd.to_datetime(TABLE[name], utc=True).dt.tz_convert(zone) for name, zone in pairs}
    )
    assert load_cohort(table).fingerprint == load(tmp_path, table.to_csv()).fingerprint
    assert load_cohort(table).stays["length_days"][0] == pytest.approx(4 + 5.5 / 24)


def test_a_parquet_file_past_the_limit_is_refused_before_any_row_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ROWS", 4)
    monkeypatch.delattr("pyarrow.parquet.ParquetFile.iter_batches")
    with pytest.raises(UserError, match="more than 4 rows"):
        load(tmp_path, TABLE.to_parquet(), "visits.parquet")


def test_arrow_has_let_go_of_python_before_a_fault_is_raised(tmp_path):
    """Otherwise one of its threads may do so while Python exits, which aborts the process."""
    with pytest.raises(UserError, match="2 cells"):
        load(tmp_path, CLEAN + "cut,short\n" + BODY * 1000)
    assert not [
        one for one in gc.get_objects() if isinstance(one, types.FunctionType) and one.__name__ == "judge"
    ]


def test_batches_stream_and_hold_only_the_rows_that_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ROW_BYTES", 200)
    (tmp_path / "v.csv").write_text(CLEAN + BODY * 9)
    batches = list(
        read_batches(tmp_path / "v.csv", {"code": "code"}, keep={"code": lambda cells: cells == "486"})
    )
    assert (sum(map(len, batches)), max(map(len, batches))) == (10, 1)


@pytest.mark.parametrize("name", ["age", "admit_time"])
def test_digits_of_another_script_are_refused_by_their_column(tmp_path, name):
    with pytest.raises(UserError, match=f"column {name}"):
        load(tmp_path, in_digits(0x0660, name))


def test_a_clock_in_another_script_is_not_taken_for_midnight(tmp_path):
    with pytest.raises(UserError, match="column admit_time"):
        load(tmp_path, TABLE.assign(admit_time="2010-01-01 \u0661\u0660:30").to_csv(index=False))
