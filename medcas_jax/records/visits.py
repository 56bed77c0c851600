"""Joins a source's tables into one entry a visit and one a patient, whatever the order of their rows."""

import dataclasses
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medcas_jax.errors import UserError
from medcas_jax.records import dates, details, limits
from medcas_jax.records.codes import VisitCodes, read_codes
from medcas_jax.records.columns import (
    TEXT,
    Column,
    Table,
    factorize,
    greatest,
    integers,
    joined,
    least,
    one_of,
)
from medcas_jax.records.dates import DAY
from medcas_jax.records.flow import Ledger
from medcas_jax.records.source import PATIENT_TIMES, VISIT_TEXTS, ReadOptions, Source, covariate_columns

# Times of visits lie within 1901 to 2500, so a patient's number and a time fit in one integer.
_EARLIEST, _LATEST = -25_202 * DAY, 193_579 * DAY
_SPAN = 1 << 36
_PATIENTS_WITH_A_DEATH = 200


@dataclasses.dataclass(frozen=True, eq=False)
class Visits:
    """A source before any rule. Times are in seconds, and NaN where unknown.

    Attributes:
        patient_ids: Sorted. `death`, `own_end` and `last_contact` have an entry for each; other arrays
            have one for each visit.
        discharge: NaN for a visit that has not ended; `admit` where the source has no discharges.
        died: The source's own flag.
        texts: `VISIT_TEXTS`, `service`, and `text` where notes were read.
        emergencies: Patients and the times at which they left the emergency department.
        rows: For each row of `Source.visits`, its visit.
    """

    patient_ids: pa.Array
    death: np.ndarray
    own_end: np.ndarray
    last_contact: np.ndarray
    patient: np.ndarray
    visit_id: Column
    admit: np.ndarray
    discharge: np.ndarray
    died: np.ndarray
    age: np.ndarray
    texts: dict[str, Column]
    covariates: dict[str, np.ndarray | Column]
    codes: VisitCodes
    emergencies: tuple[np.ndarray, np.ndarray] | None
    rows: np.ndarray


def timeline(patient: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Lays patients' times end to end, so that one sort or running maximum serves them all."""
    return patient.astype(np.int64) * _SPAN + (np.clip(seconds, _EARLIEST, _LATEST) - _EARLIEST).astype(
        np.int64
    )


def chain_starts(owner: np.ndarray, admit: np.ndarray, end: np.ndarray, slack: float) -> np.ndarray:
    """Marks the sorted intervals that begin more than `slack` after every earlier one of their owner."""
    starts = np.ones(len(owner), bool)
    starts[1:] = timeline(owner, admit)[1:] > np.maximum.accumulate(timeline(owner, end))[:-1] + int(slack)
    return starts


class _Keys:
    """Numbers the patients and visits of a table, and finds them in other tables.

    Attributes:
        people: Each row's patient, with the ids sorted.
        rows: Each row's visit.
        patient: Each visit's patient.
        visit_id: Each visit's id.
    """

    def __init__(self, table: Table) -> None:
        self.people, self._names = table["patient_id"].sorted(), table["visit_id"]
        self.rows, self._keys = factorize(self._pair(self.people.index, self._names.index))
        self.patient, name = np.divmod(self._keys, len(self._names.values))
        self.visit_id = Column(self._names.values, name.astype(np.int32))
        self.num_visits, self.num_patients = len(self._keys), len(self.people.values)

    def patient_of(self, other: Table) -> np.ndarray:
        return other["patient_id"].find_in(self.people.values)

    def visit_of(self, other: Table) -> np.ndarray:
        if other["visit_id"] is self._names:
            return self.rows
        owner, name = self.patient_of(other), other["visit_id"].find_in(self._names.values)
        wanted = np.where((owner < 0) | (name < 0), -1, self._pair(owner, name))
        return integers(pc.index_in(pa.array(wanted), pa.array(self._keys)))

    def _pair(self, patient: np.ndarray, name: np.ndarray) -> np.ndarray:
        return patient.astype(np.int64) * len(self._names.values) + name


def gather_visits(source: Source, options: ReadOptions, ledger: Ledger, why: str | None) -> Visits:
    """Counts repeated rows once, and attaches codes, notes and patients' details to visits."""
    table = source.visits
    _check_keys(table)
    keys = _Keys(table)
    rows, size = keys.rows, keys.num_visits
    _check_visit_counts(table, keys)
    _count_visits(size, keys.num_patients, source.left_out, ledger)
    times = dates.read_times(table, ["admit_time", "discharge_time", *_present(table)], options.date_order)
    admit, discharge, is_spread = _visit_times(table, times, rows, size)
    if why is not None:
        _begin_story(why, source, keys, admit, discharge, ledger)
    ledger.visits("changed", "Its rows differ in their times: it spans them all", np.flatnonzero(is_spread))
    known = {name: np.full(keys.num_patients, np.nan) for name in PATIENT_TIMES}
    _add_patient_times(known, table, times, keys.people.index)
    del times
    texts = {name: one_of(details.tidy_text(table, name), rows, size) for name in VISIT_TEXTS}
    covariates = {
        name: details.covariate(table, column, rows, size)
        for column, name in covariate_columns(options).items()
        if column in table
    }
    for other in source.patients:
        owner = keys.patient_of(other)
        if source.hand_saved:
            _check_ids_match(other, owner, keys.num_patients, ledger)
        other, owner = other.take(owner >= 0), owner[owner >= 0]
        _add_patient_times(known, other, dates.read_times(other, _present(other), options.date_order), owner)
        for name in _present(other, VISIT_TEXTS):
            found = one_of(details.tidy_text(other, name), owner, keys.num_patients)
            texts[name] = texts[name].otherwise(found.take(keys.patient))
        for column, name in covariate_columns(options).items():
            if name not in covariates and column in other:
                values = details.covariate(other, column, owner, keys.num_patients, constant=True)
                covariates[name] = values.take(keys.patient)
    if missing := [name for name in options.covariates if name not in covariates]:
        raise UserError(f"{table.name} has no column {missing[0]}. Check --covariates.")
    last_contact = greatest(np.fmax(admit, discharge), keys.patient, keys.num_patients)
    if source.contacts is not None:
        np.fmax.at(last_contact, *_events(source.contacts, keys, options))
    return Visits(
        patient_ids=keys.people.values,
        death=known["death_time"],
        own_end=known["followup_end"],
        last_contact=last_contact,
        patient=keys.patient,
        visit_id=keys.visit_id,
        admit=admit,
        discharge=discharge,
        died=details.died(table, rows, size),
        age=details.ages(table, rows, known["birth_time"][keys.patient], admit, ledger),
        texts=texts | _services_and_notes(source, keys, ledger),
        covariates={name: covariates[name] for name in options.covariates},
        codes=read_codes(source, keys.visit_of, size, options, ledger),
        emergencies=None if source.emergencies is None else _events(source.emergencies, keys, options),
        rows=rows,
    )


def _events(table: Table, keys: _Keys, options: ReadOptions) -> tuple[np.ndarray, np.ndarray]:
    owner, time = keys.patient_of(table), dates.read_times(table, ["time"], options.date_order)["time"]
    usable = (owner >= 0) & ~np.isnan(time)
    return owner[usable], time[usable]


def _services_and_notes(source: Source, keys: _Keys, ledger: Ledger) -> dict[str, Column]:
    services = source.services or source.visits
    visit = keys.visit_of(services)
    found = {"service": joined(services["service"].only(visit >= 0), visit, keys.num_visits, "|")}
    if source.notes is not None:
        visit = keys.visit_of(source.notes)
        ledger.count("dropped", "Note of no visit that was read", np.count_nonzero(visit < 0), "notes")
        found["text"] = joined(source.notes["text"].only(visit >= 0), visit, keys.num_visits, "\n\n")
    return found


def _begin_story(
    why: str, source: Source, keys: _Keys, admit: np.ndarray, discharge: np.ndarray, ledger: Ledger
) -> None:
    """Lists one patient's visits as read, and has the ledger follow them from here on."""
    is_theirs = keys.patient == pc.index(keys.people.values, why).as_py()
    for visit in sorted(np.flatnonzero(is_theirs).tolist(), key=lambda visit: admit[visit]):
        left = "no discharge" if np.isnan(discharge[visit]) else dates.show(discharge[visit])
        ledger.story.append(
            f"Visit {keys.visit_id.cell(visit)} is read: {dates.show(admit[visit])} to {left}."
        )
    if others := source.left_out:
        for row in np.flatnonzero(others["patient_id"].find_in(pa.array([why], TEXT)) == 0).tolist():
            ledger.story.append(
                f"Visit {others['visit_id'].cell(row)} is left out. {others['reason'].cell(row)}."
            )
    if not ledger.story:
        raise UserError(f"{source.visits.name} has no visit of patient {why!r}. Ids are text: 007 is not 7.")
    ledger.describe = lambda some: [f"Visit {keys.visit_id.cell(visit)}" for visit in some[is_theirs[some]]]


def _check_visit_counts(table: Table, keys: _Keys) -> None:
    counts = np.bincount(keys.patient)
    if counts.max() > limits.VISITS_PER_PATIENT:
        table.refuse(
            "patient_id",
            keys.people.index == counts.argmax(),
            f"this patient has more than {limits.VISITS_PER_PATIENT:,} visits, the limit. "
            "Check that the id is not a placeholder that many patients share.",
        )


def _check_keys(table: Table) -> None:
    if not len(table):
        raise UserError(f"{table.name} has no visits. Check the extract.")
    for name in ("patient_id", "visit_id", "admit_time"):
        table.refuse(name, ~table[name].known, "empty. Fill it in, or remove the row.")
    for name in ("patient_id", "visit_id"):
        if pc.match_substring(table[name].values, "+").true_count:
            rounded = table[name].matches(r"^-?\d([.,]\d+)?e\+\d+$")
            table.refuse(name, rounded, "{} is an id that was rounded as a number. Export ids as text.")


def _count_visits(size: int, patients: int, left_out: Table | None, ledger: Ledger) -> None:
    counts = {}
    if left_out:
        reason, name = left_out["reason"].sorted(), left_out["visit_id"]
        _, pairs = factorize(name.index.astype(np.int64) * len(reason.values) + reason.index)
        counts = dict(zip(reason.values.to_pylist(), np.bincount(pairs % len(reason.values)), strict=True))
    ledger.count("read", "Visits read", size + sum(counts.values()), "visits", patients)
    for text, count in counts.items():
        ledger.count("dropped", text, count, "visits")


def _check_ids_match(patients: Table, owner: np.ndarray, num_patients: int, ledger: Ledger) -> None:
    """A table of deaths alone need not list anyone in a small file. Any other should list everyone."""
    lists_all = patients.columns.keys() != {"patient_id", "death_time"}
    if (owner < 0).all() and num_patients > (1 if lists_all else _PATIENTS_WITH_A_DEATH):
        patients.refuse(
            "patient_id", owner < 0, "{} has no visits, nor has any other id here. Do they match?"
        )
    if lists_all:
        absent = num_patients - np.count_nonzero(np.bincount(owner[owner >= 0]))
        ledger.count("changed", "Not in --patients: no date of death or birth from there", absent, "patients")


def _present(table: Table, names: Iterable[str] = PATIENT_TIMES) -> list[str]:
    return [name for name in names if name in table]


def _add_patient_times(
    known: dict[str, np.ndarray], table: Table, times: dict[str, np.ndarray], owner: np.ndarray
) -> None:
    for name in known.keys() & times.keys():
        if name != "birth_time":
            table.refuse(name, times[name] < _EARLIEST, "{} looks like a placeholder. Empty those cells.")
        (np.fmax if name == "followup_end" else np.fmin).at(known[name], owner, times[name])


def _visit_times(
    table: Table, times: dict[str, np.ndarray], rows: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Admission, discharge, and whether the visit spans rows that differ, as those of a split claim do."""
    for name in ("admit_time", "discharge_time"):
        wrong = (times[name] < _EARLIEST) | (times[name] > _LATEST)
        table.refuse(name, wrong, "{} cannot be the date of a visit. Correct it, or empty a placeholder.")
    begins, ends = times["admit_time"], times["discharge_time"]
    admit, discharge = least(begins, rows, size), greatest(ends, rows, size)
    differs = (greatest(begins, rows, size) > admit) | (least(ends, rows, size) < discharge)
    if differs.any():
        some = np.flatnonzero(differs[rows])
        some = some[np.argsort(timeline(rows[some], begins[some]))]
        starts = chain_starts(rows[some], begins[some], np.fmax(begins[some], ends[some]), DAY)
        apart = np.zeros(len(table), bool)
        apart[some] = starts & (begins[some] > admit[rows[some]])
        complaint = "this patient has another visit {} on other dates. Give each visit its own id."
        table.refuse("visit_id", apart, complaint)
    return admit, discharge if "discharge_time" in table else admit, differs
