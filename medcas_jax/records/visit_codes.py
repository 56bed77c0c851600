"""From a source's code tables to one vocabulary: each code named by its system, and given to its visit."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from medcas_jax.codes import systems
from medcas_jax.codes.maps import DIAGNOSES, ICD_SYSTEMS
from medcas_jax.errors import UserError
from medcas_jax.records import limits
from medcas_jax.records.code_cells import one_code_a_row
from medcas_jax.records.flow import Ledger
from medcas_jax.records.options import ReadOptions
from medcas_jax.records.source import KEYS, Source
from medcas_jax.tables import dates
from medcas_jax.tables.table import Table

_NO_SYSTEM = (
    "the system of {} cannot be told. Add a code_system column, or give one for the whole file: "
    "--code_system=icd9cm, icd10cm or a name of your own."
)
_LOST_ZEROS = (
    "{} looks like an ICD-9 code whose leading zeros a spreadsheet dropped. Export the codes as text, or "
    "add --leading_zeros=restore (or --leading_zeros=keep if they are right as they are)."
)
_TWO_GROUPS = "{} has more than one code_group. Give each code one group."
_SPELLING = ["code_system", "code", "code_group"]
_UNGROUPED = "icd"
_FEWEST_MALFORMED = 10


class VisitCodes(NamedTuple):
    """Every code of every admission.

    Attributes:
        names: Sorted, like `icd9cm:4280`.
        rows: `visit`, `code` (a place in `names`), and where a table has them `code_rank` and `code_time`.
        own_groups: Name to the group that a `code_group` column gave it.
    """

    names: list[str]
    rows: pl.DataFrame
    own_groups: dict[str, str]


@dataclasses.dataclass
class _Entry:
    """One spelling of a code in one table.

    Attributes:
        systems: Those that it may belong to, narrowed in steps. In the end it is one; or none, if it is no
            code; or the two ICD versions, for its visit to choose from, and one more in case it does not.
    """

    table: Table
    label: str
    text: str
    group: str | None
    systems: tuple[str, ...]

    def refuse(self, complaint: str) -> None:
        self.table.refuse("code", self.table.text("code") == self.text, complaint)


def read_codes(source: Source, visits: pl.DataFrame, options: ReadOptions, ledger: Ledger) -> VisitCodes:
    """Reads the codes of `visits`, which have `KEYS` and a number `visit` that is empty unless admitted."""
    entries: list[_Entry] = []
    frames = [pl.DataFrame(schema={"visit": pl.UInt32, "entry": pl.UInt32})]
    default, strays, unadmitted = options.code_system or "", 0, 0
    for table in source.codes:
        table = table.filter(table["code"].is_not_null()) if table["code"].has_nulls() else table
        table = _with_visits(table, visits, source.hand_saved)
        strays += table["is_read"].null_count()
        unadmitted += table["visit"].null_count() - table["is_read"].null_count()
        table = table.filter(table["visit"].is_not_null()) if table["visit"].has_nulls() else table
        table = one_code_a_row(table, default) if source.hand_saved else table
        frame = pl.DataFrame({"visit": table["visit"], "entry": _add_entries(table, default, entries)})
        if "code_rank" in table:
            frame = frame.with_columns(table.numbers("code_rank").cast(pl.Float32))
        if "code_time" in table:
            frame = frame.with_columns(dates.read_times(table, ["code_time"], options.date_order))
        frames.append(frame)
    rows = pl.concat(frames, how="diagonal")
    ledger.count("dropped", "Code of no visit that was read", strays, "codes")
    ledger.count("dropped", "Code of a visit that is no admission", unadmitted, "codes")

    _correct_versions(entries, ledger)
    _narrow_systems(entries, options.code_system, source.hand_saved)
    if source.hand_saved:
        _restore_zeros(entries, options.leading_zeros, ledger)
    _refuse_malformed(entries, source.hand_saved)
    spelled = [[f"{system}:{systems.spell(system, one.text)}" for system in one.systems] for one in entries]
    names = sorted({name for choices in spelled for name in choices})
    number = {name: place for place, name in enumerate(names)}
    choices = np.array([([number[name] for name in some] * 3 or [-1] * 3)[:3] for some in spelled], np.int32)
    entry = rows["entry"].to_numpy()
    code = choices.reshape(-1, 3)[entry, _versions(entries, rows, source.hand_saved, ledger)]
    ledger.count("dropped", "Has not the form of a code of its system", np.count_nonzero(code < 0), "codes")

    own_groups: dict[str, str] = {}
    for one, some in zip(entries, spelled, strict=True):
        if one.group and any(own_groups.setdefault(name, one.group) != one.group for name in some):
            one.refuse(_TWO_GROUPS)
    rows = rows.drop("entry").with_columns(code=code)
    return VisitCodes(names, rows.filter(code >= 0) if (code < 0).any() else rows, own_groups)


def _with_visits(table: Table, visits: pl.DataFrame, hand_saved: bool) -> Table:
    keys = [name for name in KEYS if name in table]
    if "patient_id" not in table:
        shared = visits.filter(pl.col("visit_id").is_duplicated())["visit_id"].implode()
        complaint = "more than one patient has a visit {}. Add patient_id to this table."
        table.refuse("visit_id", pl.col("visit_id").is_in(shared), complaint)
    known = visits.lazy().select(*keys, "visit", is_read=True)
    found = table.frame.lazy().select(keys).join(known, on=keys, how="left", maintain_order="left").drop(keys)
    table = table.assign(**found.collect().to_dict())
    is_stray = table["is_read"].is_null()
    if (
        hand_saved
        and 2 * is_stray.sum() > len(table)
        and 2 * table["visit"].drop_nulls().n_unique() < visits["visit"].count()
    ):
        table.refuse("visit_id", is_stray, "{} is no visit in --data, nor are most ids here. Do they match?")
    return table


def _add_entries(table: Table, default: str, entries: list[_Entry]) -> pl.Series:
    """Adds a table's distinct spellings to `entries`, and returns each row's place there."""
    cells = pl.DataFrame([table.categories(name) for name in _SPELLING if name == "code" or name in table])
    distinct = cells.unique()
    if distinct["code"].n_unique() > limits.DISTINCT_CODES:
        raise UserError(
            f"{table.name} has more than {limits.DISTINCT_CODES:,} distinct codes, the limit. "
            "Check that the code column holds codes, not ids or free text."
        )
    distinct = distinct.sort(pl.all().cast(pl.String)).with_row_index("entry", len(entries))
    for row in distinct.iter_rows(named=True):
        label = row.get("code_system") or default
        entries.append(_Entry(table, label, row["code"], row.get("code_group"), systems.systems_named(label)))
    found = cells.lazy().join(
        distinct.lazy(), on=cells.columns, how="left", nulls_equal=True, maintain_order="left"
    )
    return found.select("entry").collect().to_series()


def _correct_versions(entries: Sequence[_Entry], ledger: Ledger) -> None:
    """A column that spans the change to ICD-10 is often named for one version. `I509` is never ICD-9."""
    declared = [
        one for one in entries if len(one.systems) == 1 and one.systems[0] in DIAGNOSES and not one.group
    ]
    mixed, moved = set(), set()
    for entry in (entry for entry in declared if not systems.has_form(entry.systems[0], entry.text)):
        other = DIAGNOSES[entry.systems[0] == DIAGNOSES[0]]
        is_bare_number = entry.text.isdigit()  # It may be filler, or CPT, so relatives are not enough.
        if (
            systems.fit(entry.text, (other,)).listed
            if is_bare_number
            else systems.is_known(other, entry.text)
        ):
            entry.systems = (other,)
            mixed.add(entry.label)
            moved.add(entry.text)
    for entry in (entry for entry in declared if entry.label in mixed):
        if (found := systems.fit(entry.text, DIAGNOSES)).possible == DIAGNOSES:
            entry.systems = (*DIAGNOSES, found.listed[0] if len(found.listed) == 1 else entry.systems[0])
        elif found.listed and found.listed != entry.systems:
            entry.systems = found.listed
            moved.add(entry.text)
    ledger.count("changed", "Fits only the other ICD version: read as that", len(moved), "distinct codes")


def _narrow_systems(entries: Sequence[_Entry], default: str | None, strict: bool) -> None:
    """A code whose label allows several systems takes the one that other codes show to be in the source."""
    doubtful = [entry for entry in entries if len(systems.systems_named(entry.label)) > 1]
    shown = {entry.systems[0] for entry in entries if len(entry.systems) == 1}
    fits = [systems.fit(entry.text, entry.systems) for entry in doubtful]
    sure = [
        found.possible[0]
        for entry, found in zip(doubtful, fits, strict=True)
        if len(found.possible) == 1 and (found.listed or systems.is_known("icd10cm", entry.text))
    ]
    shown.update(sure)
    is_foreign = not shown and 2 * sum(not found.listed for found in fits) > len(fits)
    for entry, found in zip(doubtful, fits, strict=True):
        allowed = (
            tuple(system for system in found.possible if system in shown) or found.listed or found.possible
        )
        if len(allowed) == 1 and not (is_foreign and not entry.label):
            entry.systems = allowed
        elif allowed == DIAGNOSES and shown.issuperset(DIAGNOSES):
            entry.systems = (*DIAGNOSES, found.listed[0] if len(found.listed) == 1 else _UNGROUPED)
        elif default in (allowed or entry.systems):
            entry.systems = (str(default),)
        elif entry.group:
            entry.systems = ("local",)
        elif not allowed and entry.label:
            entry.systems = entry.systems[:1]  # It may yet have its zeros restored, or is no code.
        elif strict:
            entry.refuse(_NO_SYSTEM)
        else:
            entry.systems = (_UNGROUPED,)


def _restore_zeros(entries: Sequence[_Entry], choice: str | None, ledger: Ledger) -> None:
    """One code that kept its leading zero shows that its own column was saved as text."""
    intact = {(entry.table, entry.systems) for entry in entries if entry.text.startswith("0")}
    restored: set[str] = set()
    unclear: set[str] = set()
    for entry in () if choice == "keep" else entries:
        if entry.group or "." in entry.text or ((entry.table, entry.systems) in intact and choice is None):
            continue
        if full := systems.with_zeros_restored(entry.systems[0], entry.text):
            if choice is None:
                entry.refuse(_LOST_ZEROS)
            (restored if len(full) == 1 else unclear).add(entry.text)
            entry.text, entry.systems = (
                (full[0], entry.systems) if len(full) == 1 else (entry.text, (_UNGROUPED,))
            )
    ledger.count("changed", "Leading zeros restored", len(restored), "distinct codes")
    ledger.count("changed", "Could have lost one zero or two: not grouped", len(unclear), "distinct codes")
    if restored:
        ledger.assumptions.append(
            "Leading zeros were restored to ICD-9 codes. A code that is valid without them was left as it is."
        )


def _refuse_malformed(entries: Sequence[_Entry], strict: bool) -> None:
    """Leaves no system to text that has not the form of its own. A column that is mostly such is refused."""
    icd = [entry for entry in entries if entry.systems[0] in ICD_SYSTEMS and not entry.group]
    malformed = [entry for entry in icd if not systems.has_form(entry.systems[0], entry.text)]
    if strict and len(malformed) >= _FEWEST_MALFORMED and 2 * len(malformed) > len(icd):
        named = malformed[0].systems[0]
        malformed[0].refuse(f"{{}} is no code of {named}, nor are most others. Give their own system's name.")
    for entry in malformed:
        entry.systems = ()


def _versions(
    entries: Sequence[_Entry], rows: pl.DataFrame, strict: bool, ledger: Ledger
) -> np.ndarray | int:
    """For each row, its place in its entry's systems. A code of both ICD versions takes its visit's."""
    is_open = np.array([len(entry.systems) > 1 for entry in entries], bool)
    if not is_open.any():
        return 0
    visit, entry = rows["visit"].to_numpy(), rows["entry"].to_numpy()
    leaning = np.array(
        [(one.systems == DIAGNOSES[:1]) - (one.systems == DIAGNOSES[1:]) for one in entries], np.int8
    )
    place = np.array([2, 0, 1], np.int8)[np.sign(np.bincount(visit, leaning[entry])).astype(np.int8)][visit]
    unsettled = entry[(place == 2) & np.array([one.systems[2:] == (_UNGROUPED,) for one in entries])[entry]]
    if strict and len(unsettled):
        entries[unsettled[0]].refuse(_NO_SYSTEM)
    settled = np.count_nonzero(is_open[entry] & (place < 2))
    ledger.count("changed", "Fits both ICD versions: took its visit's", settled, "codes")
    ledger.count("changed", "Fits both ICD versions, as does its visit: not grouped", len(unsettled), "codes")
    return place
