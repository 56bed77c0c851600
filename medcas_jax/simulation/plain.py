"""Invented patients, and their visits as rows of the plain format."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

END = pd.Timestamp("2025-01-01")
"""The end of follow-up. Simulators count time in days from here, so their times are negative."""

_RACES = {"White": 0.62, "Black": 0.16, "Hispanic": 0.13, "Asian": 0.06, "Other": 0.03}


def draw_people(num_patients: int, rng: np.random.Generator) -> pd.DataFrame:
    """Draws adults: `age` at the first visit, `sex`, `race` and `insurance`."""
    age = 18 + 75 * rng.beta(3.0, 2.0, num_patients)
    working_age = rng.choice(3, num_patients, p=[0.62, 0.3, 0.08])
    insurance = np.where((age >= 65) & (rng.random(num_patients) < 0.9), 3, working_age)
    return pd.DataFrame(
        {
            "age": age,
            "sex": labels(["F", "M"], rng.integers(2, size=num_patients)),
            "race": labels(list(_RACES), rng.choice(len(_RACES), num_patients, p=list(_RACES.values()))),
            "insurance": labels(["Private", "Medicaid", "Self-pay", "Medicare"], insurance),
        }
    )


def labels(names: Sequence[str] | np.ndarray, index: np.ndarray) -> pd.api.extensions.ExtensionArray:
    """Returns `names[index]` as text, without making a Python string for each row."""
    return pd.array(names, dtype="str").take(index.astype(np.intp))


def identify(visits: pd.DataFrame) -> pd.DataFrame:
    """Returns the `patient_id` and `visit_id` of visits that have a `patient` and a `number`."""
    return pd.DataFrame(
        {
            "patient_id": "P" + (visits["patient"] + 1).astype("str").str.pad(6, fillchar="0"),
            "visit_id": "V" + (visits["number"] + 1).astype("str"),
        }
    )


def plain_rows(
    people: pd.DataFrame,
    visits: pd.DataFrame,
    entries: tuple[np.ndarray, np.ndarray],
    code_names: np.ndarray,
    code_system: str,
) -> pd.DataFrame:
    """Lays visits out with a row for each code, as a hospital would export them at `END`.

    The column `simulated` holds 1, so that whatever is made from the rows can say that they are invented.

    Args:
        people: From `draw_people`, with `death_day` (NaN for the living) if anybody dies.
        visits: `patient` (a row of `people`), `number`, `admit_day`, `discharge_day`, `age` and `elective`.
        entries: For each recorded code, its row of `visits` and its position in `code_names`.
        code_names: The vocabulary.
        code_system: The vocabulary's system.
    """
    patient = visits["patient"].to_numpy()
    table = identify(visits).assign(
        admit_time=times(visits["admit_day"].to_numpy()),
        discharge_time=times(visits["discharge_day"].to_numpy()),
        death_time=times(np.asarray(people.get("death_day", np.full(len(people), np.nan))))[patient],
        followup_end=END.as_unit("s"),
        age=visits["age"].astype(np.int16),
        **{name: people[name].array.take(patient) for name in ("sex", "race", "insurance")},
        admission_type=labels(["emergency", "elective"], visits["elective"].to_numpy()),
        simulated=np.int8(1),
    )
    uncoded = np.flatnonzero(np.bincount(entries[0], minlength=len(visits)) == 0)
    visit = np.concatenate([entries[0], uncoded])
    code = np.concatenate([entries[1], np.full(len(uncoded), -1)])
    rank = np.argsort(np.lexsort((visits["admit_day"], patient)))
    order = np.argsort(rank[visit], kind="stable")
    rows = table.take(visit[order]).reset_index(drop=True)
    rows.insert(4, "code", pd.array(code_names, dtype="str").take(code[order], allow_fill=True))
    rows.insert(5, "code_system", labels([code_system], np.zeros(len(rows))))
    return rows


def times(days: np.ndarray) -> np.ndarray:
    """Turns days into times to the minute. What happens after `END` is not on record."""
    whole = np.where(days < 0, np.floor(days * 1440), np.nan)
    whole += whole % 1440 == 0  # Midnight would be read as a date without a time.
    return END.to_numpy().astype("datetime64[s]") + whole.astype("timedelta64[m]")
