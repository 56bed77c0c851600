"""Puts stays, codes, outcomes and indices together as a `Cohort`."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from medcas_jax.errors import UserError
from medcas_jax.records import codes, dates, followup, groups, indices, limits
from medcas_jax.records import rules as cohort_rules
from medcas_jax.records.code_maps import CodeMap
from medcas_jax.records.columns import Column, joined, pandas_text
from medcas_jax.records.flow import Ledger
from medcas_jax.records.rules import Stays
from medcas_jax.records.schema import Cohort, CohortRules, Outcome
from medcas_jax.records.source import VISIT_TEXTS, Source
from medcas_jax.records.visits import Visits

# So many stays without a planned one mean that the source's words for it were not understood.
_STAYS_WITH_A_PLANNED_ONE = 100


class Request(NamedTuple):
    """What the caller of `load_cohort` asked for, parsed."""

    rules: CohortRules
    as_of: float
    followup_end: float | str | None
    saved_groups: Mapping[str, Sequence[str]]
    ccs: Mapping[str, CodeMap]
    predicting: bool
    simulated: bool


def assemble(source: Source, visits: Visits, request: Request, ledger: Ledger) -> Cohort:
    rules = request.rules
    is_paper = rules.protocol == "paper"
    wait_days = cohort_rules.wait_after_last_discharge(rules)
    end, shifted = followup.find_followup(
        source, visits, request.followup_end, request.as_of, wait_days, Ledger() if is_paper else ledger
    )
    has_lengths = "discharge_time" in source.visits
    stays = cohort_rules.make_stays(
        visits, end, request.as_of, rules, ledger, has_lengths=has_lengths, predicting=request.predicting
    )
    matrix, names, primary = _stay_codes(source, visits, stays)
    grouping = groups.group_codes(
        names, visits.codes.own_groups, request.saved_groups, request.ccs, rules.targets, ledger
    )
    code_names = np.array(names, str)
    texts = _stay_texts(visits, stays)
    age = _first_known(visits.age[stays.visits], stays)
    planned = cohort_rules.is_planned(texts["admission_type"], rules)
    if not request.predicting:
        _check_rules_apply(source, rules, planned, age)
    outcomes = cohort_rules.find_outcomes(stays, ~(planned & rules.unplanned_only), rules.protocol)
    has_diagnosis = None
    if rules.index_diagnoses:
        group_names = grouping.group_names[grouping.code_groups]
        for pattern in () if request.predicting else rules.index_diagnoses:
            if not codes.could_match(code_names, group_names, pattern):
                raise UserError(
                    f"No stay has {pattern}, nor is it a CCS group or the start of an ICD code. "
                    "Write --index_diagnoses like dx:108,I50,428."
                )
        has_diagnosis = matrix @ codes.codes_matching(code_names, group_names, rules.index_diagnoses)
    is_row = _choose_rows(stays, age, has_diagnosis, rules, ledger)
    if rules.unplanned_only:
        ledger.visits("changed", "Planned: not counted as a readmission", stays.first[planned], "stays")
    charlson = indices.charlson(matrix, names) if source.codes else np.full(len(age), np.nan)
    left_emergency = (stays.patient[~planned], np.fmax(stays.admit, stays.discharge)[~planned])
    emergencies = cohort_rules.count_emergencies(stays, *(visits.emergencies or left_emergency))
    is_first = np.append(True, stays.patient[1:] != stays.patient[:-1])
    patient = np.cumsum(is_first) - 1
    columns: dict[str, np.ndarray | Column] = {
        "patient_id": Column(visits.patient_ids, stays.patient),
        "visit_id": visits.visit_id.take(stays.first),
        "patient": patient,
        "position": np.arange(len(patient)) - np.flatnonzero(is_first)[patient],
        "admit_time": dates.to_datetimes(stays.admit),
        "discharge_time": dates.to_datetimes(stays.discharge),
        "gap_days": outcomes.gap_days,
        "length_days": stays.length_days,
        "is_row": is_row,
        "is_live": ~stays.ends_in_death & ~np.isnan(stays.discharge),
        "outcome": np.where(is_row, outcomes.outcome, np.int8(Outcome.CENSORED)),
        "days": np.where(is_row, outcomes.days, np.nan),
        "next_stay": np.where(is_row, outcomes.next_stay, -1),
        "age": age,
        **texts,
        "charlson": charlson,
        "lace": indices.lace(stays.length_days, ~planned, charlson, emergencies),
        "followup_end": dates.to_datetimes(stays.followup_end),
        "death_time": dates.to_datetimes(stays.death),
        "primary_code": primary,
    }
    covariates = {name: _stay_values(values, stays) for name, values in visits.covariates.items()}
    arrays, own_arrays = _arrays(columns), _arrays(covariates)
    _state_assumptions(source, stays, texts["admission_type"], planned, request, ledger)
    own = [*arrays.values(), *own_arrays.values(), matrix.indptr, matrix.indices]
    return Cohort(
        stays=_frame(arrays, len(patient)),
        codes=matrix,
        code_names=code_names,
        groups=groups.regroup(matrix, grouping.code_groups, len(grouping.group_names)),
        covariates=_frame(own_arrays, len(patient)),
        source_splits=source.splits,
        rules=rules,
        flow=tuple(ledger.steps),
        assumptions=tuple(ledger.assumptions),
        source=source.description,
        simulated=request.simulated,
        fingerprint=_digest([*own, code_names, grouping.group_names, grouping.code_groups]),
        recorded=frozenset(name for table in (source.visits, *source.patients) for name in table.columns),
        records_end=dates.to_datetimes(np.fmax(visits.admit, visits.discharge).max(keepdims=True))[0],
        shifted_dates=shifted,
        explanation=tuple(ledger.story),
        **grouping._asdict(),
    )


def _stay_codes(
    source: Source, visits: Visits, stays: Stays
) -> tuple[sparse.csr_array, list[str], np.ndarray]:
    """Pools the codes of each stay's visits, and keeps in the vocabulary only those that a stay has."""
    found, size = visits.codes, len(stays.first)
    rows = found.matrix[stays.visits[stays.is_known]]
    bounds = np.searchsorted(stays.stay_of[stays.is_known], np.arange(size + 1))
    used = np.zeros(len(found.names), bool)
    used[rows.indices] = True
    number = np.append(np.cumsum(used) - 1, -1).astype(rows.indices.dtype)
    matrix = sparse.csr_array((rows.data, number[rows.indices], rows.indptr[bounds]), (size, used.sum()))
    matrix.sum_duplicates()
    counts = np.diff(matrix.indptr)
    if counts.max() > limits.CODES_PER_STAY:
        complaint = (
            f"this stay has more than {limits.CODES_PER_STAY:,} codes, the limit. Keep its billed codes."
        )
        source.visits.refuse("visit_id", visits.rows == stays.first[counts.argmax()], complaint)
    primary = np.where(stays.is_known, found.primary[stays.visits], -1)
    primary = number[primary[_first_of_stay(primary >= 0, stays)]].astype(np.int64)
    return matrix, [name for name, is_used in zip(found.names, used, strict=True) if is_used], primary


def _first_of_stay(known: np.ndarray, stays: Stays) -> np.ndarray:
    """For each stay, the place in `stays.visits` of its first visit with a value, or else of any."""
    places = np.arange(len(known))
    if len(known) == len(stays.first):
        return places
    chosen = np.full(len(stays.first), 2 * len(known))
    np.minimum.at(chosen, stays.stay_of, places + len(known) * ~known)
    return chosen % len(known)


def _first_known(values: np.ndarray, stays: Stays) -> np.ndarray:
    return values[_first_of_stay(~np.isnan(values), stays)]


def _stay_values(values: np.ndarray | Column, stays: Stays) -> np.ndarray | Column:
    if isinstance(values, Column):
        return _first_text(values, stays)
    return _first_known(values[stays.visits], stays)


def _first_text(column: Column, stays: Stays) -> Column:
    return column.take(stays.visits[_first_of_stay(column.known[stays.visits], stays)])


def _stay_texts(visits: Visits, stays: Stays) -> dict[str, Column]:
    texts = {name: _first_text(visits.texts[name], stays) for name in VISIT_TEXTS}
    for name, separator in (("service", "|"), ("text", "\n\n")):
        if name in visits.texts:
            column = visits.texts[name].take(stays.visits).only(stays.is_known)
            is_merged = len(stays.first) < len(stays.visits)
            texts[name] = joined(column, stays.stay_of, len(stays.first), separator) if is_merged else column
    texts["service"] = texts["service"].map(lambda names: "|".join(sorted(set(names.split("|")))))
    return texts


def _check_rules_apply(source: Source, rules: CohortRules, planned: np.ndarray, age: np.ndarray) -> None:
    name = source.visits.name
    if (rules.min_age is not None or rules.max_age is not None) and np.isnan(age).all():
        raise UserError(f"{name} has no ages for --min_age or --max_age. Add an age or birth_time column.")
    types = sorted(source.visits["admission_type"].values.to_pylist()) if rules.unplanned_only else None
    if types == []:
        raise UserError(
            f"{name} has no admission_type to tell planned stays by. Add it, or drop --unplanned."
        )
    if types and not planned.any() and len(planned) >= _STAYS_WITH_A_PLANNED_ONE:
        raise UserError(
            f"{name} has no admission_type that reads as planned. It has: {', '.join(types[:12])}.\n"
            "Name the planned ones with --planned_types, or drop --unplanned."
        )


def _choose_rows(
    stays: Stays, age: np.ndarray, has_diagnosis: np.ndarray | None, rules: CohortRules, ledger: Ledger
) -> np.ndarray:
    """Marks the stays to forecast from. The others stay as history and as readmissions."""
    reasons = {}
    if rules.protocol != "paper":
        reasons["Ends in death"] = stays.ends_in_death
        reasons["Has no discharge"] = np.isnan(stays.discharge)
    if rules.min_age is not None or rules.max_age is not None:
        reasons["Age unknown"] = np.isnan(age)
    if rules.min_age is not None:
        reasons[f"Younger than {rules.min_age:g}"] = age < rules.min_age
    if rules.max_age is not None:
        reasons[f"Older than {rules.max_age:g}"] = np.floor(age) > rules.max_age
    if has_diagnosis is not None:
        reasons["Has none of the index diagnoses"] = ~has_diagnosis
    is_row = np.ones(len(age), bool)
    for reason, mask in reasons.items():
        ledger.visits("dropped", f"{reason} (kept as history)", stays.first[is_row & mask])
        is_row &= ~mask
    ledger.count(
        "kept",
        "Visits forecast from" if rules.protocol == "paper" else "Live discharges",
        is_row.sum(),
        "visits",
        len(np.unique(stays.patient[is_row])),
    )
    return is_row


def _state_assumptions(
    source: Source, stays: Stays, types: Column, planned: np.ndarray, request: Request, ledger: Ledger
) -> None:
    say = ledger.assumptions.append
    if request.rules.protocol == "paper":
        say(
            "The paper's protocol: patients with two or more coded visits, nothing merged, and waits timed "
            "from admission to admission with no censoring. It cannot give a risk."
        )
    if np.isfinite(request.as_of):
        say(f"Only what was known on {dates.show(request.as_of)[:10]} is used, and follow-up ends by then.")
    deaths = np.unique(stays.death[~np.isnan(stays.death)])
    if not len(deaths):
        say("The records hold no deaths, so a patient who died counts as not readmitted.")
    elif len(deaths) >= 10 and (pd.DatetimeIndex(dates.to_datetimes(deaths)).day == 1).all():
        say(
            "Every death is dated the first of a month, so only its month seems to be known. A visit later "
            "in that month counts as after death."
        )
    if "discharge_time" not in source.visits:
        say("The records have no discharges: waits run from admission, and LACE scores no length of stay.")
    if request.rules.unplanned_only:
        say("Planned admissions are not readmissions: the wait runs on to the next unplanned one.")
    if not len(types.values):
        say("The records have no admission types, so LACE takes every stay as acute.")
    else:
        names = ", ".join(sorted(types.values.take(np.unique(types.index[planned])).to_pylist())[:12])
        say(f"Admission types taken as planned: {names or 'none'}. LACE takes every other stay as acute.")
    if source.emergencies is None:
        say(
            "The records have no emergency visits, so LACE counts acute stays in the 6 months before instead."
        )
    ledger.assumptions += source.assumptions


def _arrays(columns: Mapping[str, np.ndarray | Column]) -> dict[str, np.ndarray | pa.Array]:
    return {name: one.to_arrow() if isinstance(one, Column) else one for name, one in columns.items()}


def _frame(arrays: Mapping[str, np.ndarray | pa.Array], length: int) -> pd.DataFrame:
    columns = {name: pandas_text(one) if isinstance(one, pa.Array) else one for name, one in arrays.items()}
    return pd.DataFrame(columns, index=pd.RangeIndex(length), copy=False)


def _digest(parts: Iterable[np.ndarray | pa.Array]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, pa.Array):
            _, offsets, data = part.buffers()
            ends = np.frombuffer(offsets, np.int64, len(part) + 1)
            digest.update(ends.data)
            digest.update(data[: ends[-1]] if data else b"")
        else:
            if part.dtype.kind == "f":  # NaN has more than one spelling in bits.
                part = np.where(np.isnan(part), np.inf, part + 0.0)
            digest.update(np.ascontiguousarray(part).view(np.uint8).data)
    return digest.hexdigest()[:16]
