"""A cohort spelled out for its owner: the rows of `cohort.csv`, and the story of one patient."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from medcas_jax.records.schema import Cohort, Outcome


def cohort_table(cohort: Cohort) -> pd.DataFrame:
    """One row for each discharge that is forecast from, with the stay's own target groups."""
    rows = np.flatnonzero(cohort.stays["is_row"])
    names = ["patient_id", "visit_id", "admit_time", "discharge_time", "outcome", "days", "age"]
    table = cohort.stays[[*names, "charlson", "lace"]].iloc[rows].reset_index(drop=True)
    table["outcome"] = (
        pl.Series([one.name.lower() for one in Outcome]).gather(table["outcome"].to_numpy()).to_pandas()
    )
    groups = cohort.groups[rows][:, np.flatnonzero(cohort.is_target)]
    members = pa.array(cohort.group_names[cohort.is_target].tolist(), pa.large_string()).take(groups.indices)
    lists = pl.Series(pa.LargeListArray.from_arrays(groups.indptr.astype(np.int64), members))
    table.insert(len(names), "groups", lists.list.join(" ").to_pandas())
    whole = [name for name in ("age", "charlson", "lace") if not (table[name] % 1 > 0).any()]
    return table.astype(dict.fromkeys(whole, "Int64"))


def unlisted_table(cohort: Cohort) -> pd.DataFrame:
    """The ICD codes that the maps do not list, with the group that each took, commonest first."""
    codes = np.array(cohort.unlisted_codes, int)
    groups = cohort.code_groups[codes]
    table = pd.DataFrame(
        {
            "code": cohort.code_names[codes],
            "group": cohort.group_names[groups],
            "label": cohort.group_labels[groups],
            "stays": np.bincount(cohort.codes.indices, minlength=len(cohort.code_names))[codes],
        }
    )
    return table.sort_values("stays", ascending=False, kind="stable", ignore_index=True)


def patient_story(cohort: Cohort, patient_id: str) -> list[str]:
    """What each rule did to the patient whom `load_cohort` was asked about, and the stays that came of it."""
    lines = [f"Patient {patient_id}", *(f"  {line}" for line in cohort.explanation)]
    stays = cohort.stays[cohort.stays["patient_id"] == patient_id]
    if stays.empty:
        return [*lines, "No stay is left."]
    lines.append("Stays")
    for stay in stays.itertuples():
        result = "not forecast from"
        if stay.is_row:
            result = f"{Outcome(stay.outcome).name.lower()} after {stay.days:.1f} days"
        if stay.next_stay >= 0:
            result += f", with stay {cohort.stays['visit_id'].iloc[stay.next_stay]}"
        lines.append(
            f"  Stay {stay.visit_id}: {_when(stay.admit_time)} to {_when(stay.discharge_time)}; {result}."
        )
    death, end = stays["death_time"].iloc[0], stays["followup_end"].max()
    died = "No death is recorded" if pd.isna(death) else f"Died on {_when(death)}"
    return [*lines, f"{died}. Follow-up ends on {_when(end)}."]


def _when(time: pd.Timestamp) -> str:
    return "no discharge" if pd.isna(time) else f"{time:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
