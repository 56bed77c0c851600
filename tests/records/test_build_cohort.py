import re
import subprocess
import sys

import pandas as pd

from medcas_jax.commands.build_cohort import main
from medcas_jax.records.loading import load_cohort
from medcas_jax.report.cohort import table_one_section
from medcas_jax.report.cohort_checks import months_section
from tests.records.invented import CLEAN, hospital


def test_the_command_writes_private_rows_and_a_report_that_names_nobody(tmp_path, capsys):
    table = hospital(300).assign(race="<b>x</b>", insurance="Plain")
    table.loc[0, ["patient_id", "insurance", "code", "code_system"]] = "=cmd()", "Rare", "U07.1", "icd10cm"
    table.to_csv(tmp_path / "v.csv")
    assert main([f"--data={tmp_path}/v.csv", f"--out={tmp_path}/out", "--split_date=2020-06-01"]) == 0
    assert "400  Visits read" in capsys.readouterr().out
    lines = (tmp_path / "out/cohort.csv").read_text().splitlines()
    assert lines[0] == "patient_id,visit_id,admit_time,discharge_time,outcome,days,age,groups,charlson,lace"
    assert lines[1] == "'=cmd(),v0,2019-01-01 00:00:00,2019-01-03 00:00:00,censored,515.0,,dx:U07,0,5"
    assert {path.stat().st_mode & 0o077 for path in (tmp_path / "out").iterdir()} == {0}
    page = (tmp_path / "out/report.html").read_text()
    assert all(text in page for text in ("Cohort flow", "Table 1", "Admissions by month"))
    assert not re.search(r"id0\d{3}|cmd\(|Rare|U071|<b>x|" + re.escape(str(tmp_path)), page)


def test_why_tells_one_patients_story(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "v.csv").write_text(
        CLEAN + "7,b,2020-03-04 12:00,2020-03-05,,,,,,\n7,c,2020-06-01,2020-06-02,,,,,,\n"
    )
    assert main(["--data=v.csv", "--why=7"]) == 0
    story = capsys.readouterr().out
    assert "Visit b: merged into a stay" in story
    assert "Visit c: begins after the day of death." in story
    assert "Stay a: 2020-03-02 23:00 to 2020-03-05; died after 76.0 days." in story
    assert not (tmp_path / "runs").exists()
    assert main(["--data=v.csv", "--why=07"]) == 2
    assert "no visit of patient '07'" in capsys.readouterr().err


def test_a_cohort_without_a_row_or_a_code_still_gets_its_report(tmp_path):
    (tmp_path / "v.csv").write_text("patient_id,visit_id,admit_time,discharge_time,code\n1,1,2020-01-01,,\n")
    assert main([f"--data={tmp_path}/v.csv", f"--out={tmp_path}/out"]) == 0
    assert len((tmp_path / "out/cohort.csv").read_text().splitlines()) == 1


def test_table_one_counts_the_discharges():
    cells = {row[0]: row[1:] for row in table_one_section(load_cohort(hospital(300))).blocks[0].rows}
    assert (cells["Discharges"], cells["Patients"], cells["F"]) == (["400"], ["300"], ["200 (50.0%)"])
    assert cells["Readmitted within 30 days"] == ["100 (25.0%)"]
    assert cells["Length of stay, days"] == ["2 [2, 2]"]


def test_a_gap_in_the_extract_is_pointed_out():
    table = pd.concat(hospital(150).assign(patient_id=lambda t, n=n: t["patient_id"] + n) for n in "abc")
    table = table[~table["admit_time"].between("2019-06-01", "2019-07-31")]
    assert (
        "admissions: 2019-06 to 2019-07"
        in months_section(load_cohort(table), range(len(table))).blocks[0].text
    )


def test_help_imports_nothing_heavy():
    program = (
        "import sys; from medcas_jax.commands.build_cohort import main; main(['--help']); print(*sys.modules)"
    )
    printed = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert "--why" in printed
    assert not {"numpy", "pandas", "pyarrow"} & set(printed.split())
