"""`--columns`: the names of the plain format, and the columns that a user gives for them."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from medcas_jax.errors import UserError
from medcas_jax.records.source import KEYS, PATIENT_TEXTS, PATIENT_TIMES
from medcas_jax.tables import headers

DAY_NUMBERS = {
    "admit_day": "admit_time",
    "discharge_day": "discharge_time",
    "death_day": "death_time",
    "followup_day": "followup_end",
}
OF_PATIENT = (*PATIENT_TIMES, *PATIENT_TEXTS, "death_day", "followup_day")
OF_VISIT = (
    *(
        "admit_time",
        "discharge_time",
        "admit_day",
        "discharge_day",
        "length_of_stay",
        "discharge_status",
        "died",
    ),
    *("visit_class", "admission_type", "age", "service", "simulated", *OF_PATIENT),
)
OF_CODE = ("code_system", "code_group", "code_rank", "code_time")
OF_NOTE = ("text", "text_time")
OF_EVENT = ("time", "event_code", "value", "unit")
NAMES = (*KEYS, *OF_VISIT, *OF_CODE, *OF_NOTE, *OF_EVENT)
# Other layouts' names that a user may take for ours.
_MISTAKEN = {
    "mrn": "patient_id",
    "dod": "death_time",
    "dob": "birth_time",
    "gender": "sex",
    "los": "length_of_stay",
}


class ColumnMap(NamedTuple):
    """What `--columns` says.

    Attributes:
        names: Our name to its columns, one for each table that words it otherwise; none to go without.
        codes: Pairs of a code system, or `code`, and a pattern for its columns.
    """

    names: dict[str, list[str]]
    codes: list[tuple[str, str]]

    def find(self, wanted: Sequence[str], header: Sequence[str]) -> dict[str, str]:
        """Those of our `wanted` names that a table has, to its columns."""
        found: dict[str, str] = {}
        # A name that has one column here takes it first, so `Id` may be a visit here and a patient elsewhere.
        choices = {name: self._choices(name, header) for name in wanted}
        for name in sorted(wanted, key=lambda name: (name not in self.names, len(choices[name]))):
            free = [column for column in choices[name] if column not in found.values()]
            if chosen := free or (choices[name] if name in self.names else []):
                found[name] = chosen[0]
        return found

    def flag(self) -> str:
        """The flag, ready for a shell."""
        pairs = [(name, one) for name, theirs in self.names.items() for one in theirs or [""]] + self.codes
        plain = str.maketrans(",='", "   ")  # Punctuation in a header does not matter.
        return "--columns='" + ",".join(f"{name}={one.translate(plain)}" for name, one in pairs) + "'"

    def _choices(self, name: str, header: Sequence[str]) -> list[str]:
        given = [column for one in self.names.get(name, []) for column in headers.fitting(header, one)]
        return given or (headers.fitting(header, name) if name not in self.names or name in KEYS else [])


def parse_columns(
    columns: str | Mapping[str, str | Sequence[str]] | None, ours: Collection[str] = NAMES
) -> ColumnMap:
    """Reads `--columns`. A name that is not one of `ours` is a code system's.

    Raises:
        UserError: If it is misspelled, or backwards.
    """
    if isinstance(columns, str):
        items = [item.partition("=") for item in columns.split(",") if item.strip()]
        if wrong := [name for name, sign, _ in items if not sign or not name.strip()]:
            raise UserError(f"--columns has {wrong[0]!r}. Write pairs like patient_id=MRN,icd10cm=DX_*.")
        pairs = [(name, theirs) for name, _, theirs in items]
    else:
        given = (columns or {}).items()
        pairs = [
            (name, one) for name, theirs in given for one in ([theirs] if isinstance(theirs, str) else theirs)
        ]
    found = ColumnMap({}, [])
    for name, theirs in ((headers.snake_case(name), theirs.strip()) for name, theirs in pairs):
        near = _MISTAKEN.get(name) or next(iter(difflib.get_close_matches(name, ours, 1, 0.75)), None)
        if name in ours:
            if "*" in theirs or (name in ("patient_id", "admit_time") and not theirs):
                raise UserError(f"--columns must give {name} exactly one column.")
            found.names.setdefault(name, []).extend([theirs] if theirs else [])
        elif theirs.lower() in ours and theirs.lower() not in OF_EVENT:
            raise UserError(f"--columns has {name}={theirs} backwards. Write our name first.")
        elif name != "code" and (near or name.endswith(("_id", "_date", "_time"))):
            hint = f"Did you mean {near}?" if near else "docs/data.md lists them."
            raise UserError(f"--columns has {name}, which is not one of our names. {hint}")
        else:
            found.codes.append((name, theirs))
    return found
