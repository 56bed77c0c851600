"""What is shared of a run holds nobody's own text, and what is not shared is whole."""

import numpy as np
import pandas as pd
import pytest

import medcas_jax
from medcas_jax import UserError
from medcas_jax.inputs import encoding
from medcas_jax.inputs.vocabulary import POOLED_GROUP
from medcas_jax.runs import saving


def test_a_shared_run_holds_no_text_of_few_patients(own, fit, tmp_path):
    few = own[own["patient_id"].isin(own["patient_id"].unique()[:10])]
    extra = [
        few.assign(code="SMITH", code_system="local"),
        few.assign(code="Z99SMITH", code_system="icd10cm"),
        few.assign(code="1", code_system="smith"),
        few.assign(code="0030", code_group="Smith's"),
        few.assign(code="SMITH2", code_system="local", code_group="common"),
        own.assign(code="K1", code_system="local", code_group="common"),
        few.assign(code="0010"),
    ]
    records = pd.concat([own, *extra])
    is_few = records["patient_id"].isin(few["patient_id"])
    records = records.assign(
        ward=records["ward"].mask(is_few, "Dr Smith"),
        crp=records["crp"].astype(str).mask(is_few, "20 smiths"),
    )
    records.to_csv(tmp_path / "smith.csv", index=False)
    model, folder = fit(tmp_path / "smith.csv"), tmp_path / "run"
    folder.mkdir()
    saving.write_run(model.run, folder)
    assert saving.load_run(folder).private_groups["local:SMITH2"] == ("common", "common")
    for name in ("split.csv", "stays.npy", "source.json"):
        (folder / name).unlink()
    shared = medcas_jax.load(folder)
    text = (folder / "run.json").read_bytes() + b"".join(
        array.tobytes() for array in shared.run.params.values()
    )
    assert b"smith" not in text.lower() and bytes(tmp_path) not in text
    assert {"icd9cm:0010", "local:K1"} <= set(shared.run.vocabulary.code_names)
    assert shared.run.custom_groups == {"local:K1": ("common", "common")}
    pd.testing.assert_frame_equal(shared.predict(records), model.predict(records))

    vocabulary, cohort = model.run.vocabulary, medcas_jax.load_cohort(records, rules=model.run.rules)
    pooled = np.unpackbits(encoding.encode(cohort, vocabulary).groups, axis=1)[
        :, vocabulary.group_names.index(POOLED_GROUP)
    ]
    np.testing.assert_array_equal(pooled, cohort.stays["patient_id"].isin(few["patient_id"]))


def test_a_cohort_whose_every_code_is_its_patients_own_still_trains(own, fit):
    records = own.head(700).assign(code=own["patient_id"], code_system="local")
    model = fit(records)
    found = model.predict(records)
    assert model.run.vocabulary.group_names == [POOLED_GROUP] and not model.run.vocabulary.code_names
    assert found["p_30d"].notna().all() and "group_1" not in found


def test_a_split_must_be_whole_but_may_have_other_line_ends(model, tmp_path):
    saving.write_run(model.run, tmp_path)
    lines = (tmp_path / "split.csv").read_text().splitlines()
    (tmp_path / "split.csv").write_bytes("\r\n".join(lines).encode())
    assert len(saving.load_run(tmp_path).split) == len(model.run.split)
    (tmp_path / "split.csv").write_text("\n".join(lines[:-1]))
    with pytest.raises(UserError, match="half copied"):
        saving.load_run(tmp_path)
