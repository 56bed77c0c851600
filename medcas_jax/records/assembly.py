"""Applies the rules in their order, and puts stays, codes, outcomes and indices together as a `Cohort`."""

import datetime
import hashlib
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

from medcas_jax.codes import groups, indices, maps
from medcas_jax.codes.planned import CodedStays
from medcas_jax.errors import UserError
from medcas_jax.records import contents, details, events, followup, outcomes, selection, stays, visits
from medcas_jax.records.flow import Ledger
from medcas_jax.records.followup import Clock
from medcas_jax.records.options import CohortRules, ReadOptions
from medcas_jax.records.schema import NOTE, Cohort, Events, Outcome
from medcas_jax.records.source import COVARIATE, KEYS, PATIENT_TEXTS, Source
from medcas_jax.records.visit_codes import VisitCodes, read_codes
from medcas_jax.records.visits import ADMIT, DISCHARGE
from medcas_jax.tables import dates
from medcas_jax.tables.table import ROW

_log = logging.getLogger(__name__)

_TEXTS = (*PATIENT_TEXTS, "admission_type", "discharge_status", "service")
# The fingerprint reads these columns alone, so that a column added later changes no saved run's.
_FINGERPRINTED = (
    *KEYS,
    "admit_time",
    "discharge_time",
    "is_row",
    "outcome",
    "days",
    "age",
    "primary_code",
    *_TEXTS,
)
_FEWEST_DEATH_DATES = 10


class _Stays(NamedTuple):
    """What the visits came to.

    Attributes:
        table: A row a stay, followed up.
        members: A row for each visit of a stay: its `KEYS`, `visit`, `stay`, `in_progress` and `deadline`.
        codes: The admissions' codes.
        emergencies: The `patient` and end `time` of each emergency visit, admitted or not.
        others: The visits that are no admissions, with their `end`.
        records_end: The latest admission or discharge.
        shifted_dates: Whether there is no common calendar.
    """

    table: pl.DataFrame
    members: pl.DataFrame
    codes: VisitCodes
    emergencies: pl.DataFrame
    others: pl.DataFrame
    records_end: datetime.datetime
    shifted_dates: bool


def assemble(source: Source, options: ReadOptions, rules: CohortRules, clock: Clock) -> Cohort:
    ledger = Ledger(why=options.why)
    made = _make_stays(source, options, rules, clock, ledger)
    table = made.table
    known = contents.coded_by(made.codes, made.members, table, options.coding_days, clock.as_of, ledger)
    matrix, principal, names = contents.stay_codes(known, made.members, len(table), clock.as_of, ledger)
    contents.check_code_counts(source.visits, table, matrix)
    if source.notes is not None and (len(source.notes) or options.notes or options.predicting):
        notes = contents.stay_notes(source.notes, made.members, clock.as_of, options.date_order, ledger)
        table = table.join(notes, on="stay", how="left", maintain_order="left")
    needs_notes = ("notes" in rules.inputs or options.text_encoder) and not options.predicting
    if needs_notes and not ("text" in table and table["text"].count()):
        remedy = "drop --text_encoder" if options.text_encoder else "take them out of --inputs"
        raise UserError(f"{source.description} has no discharge notes. Add them, or {remedy}.")
    if options.text_encoder:
        ledger.assumptions.append(f"The text encoder {Path(options.text_encoder).name} also reads each note.")
    grouping = _group(names, made.codes, options, rules, ledger)
    code_groups = grouping.group_names[grouping.code_groups]
    coded = CodedStays(
        matrix, principal, np.array(names, str), groups.ccs_groups(names, code_groups.tolist())
    )

    table = selection.with_planned(table, coded, rules, ledger)
    if not options.predicting:
        selection.check_rules_apply(source.visits.name, table, coded, code_groups, rules)
    with_outcomes = (
        outcomes.with_outcomes if rules.traits.follows_discharges else outcomes.with_paper_outcomes
    )
    table = with_outcomes(table, ~pl.col("is_passed_over"))
    table = selection.choose_rows(table, coded, code_groups, rules, ledger)
    emergencies = _emergencies(source, made.emergencies, table, options, ledger)
    table = _with_indices(table, coded, emergencies, bool(source.codes))
    found = _events(source, made, options, rules, clock, ledger)
    _state_assumptions(source, table, rules, clock, ledger)

    final = _final_columns(table.with_columns(primary_code=principal))
    final = final if found is None else final.with_columns(event_stay=pl.int_range(pl.len()))
    covariates = table.select(pl.col(COVARIATE + name).alias(name) for name in rules.covariates)
    recorded = {name for one in (source.visits, *source.patients) for name in one.names}
    return Cohort(
        stays=final.to_pandas().astype({"text": NOTE} if "text" in final else {}),
        codes=matrix,
        code_names=coded.names,
        groups=groups.regroup(matrix, grouping.code_groups, len(grouping.group_names)),
        covariates=covariates.to_pandas()
        if rules.covariates
        else pd.DataFrame(index=pd.RangeIndex(len(final))),
        source_splits=source.splits,
        rules=rules,
        flow=tuple(ledger.steps),
        assumptions=tuple(ledger.assumptions),
        source=source.description,
        simulated=source.simulated,
        fingerprint=_fingerprint(final, covariates, matrix, [*names, *code_groups], found),
        recorded=frozenset(recorded | ({"discharge_time"} if source.has_lengths else set())),
        records_end=np.datetime64(made.records_end),
        shifted_dates=made.shifted_dates,
        explanation=tuple(ledger.story),
        events=found,
        text_encoder=str(options.text_encoder) if options.text_encoder else None,
        **grouping._asdict(),
    )


def _make_stays(
    source: Source, options: ReadOptions, rules: CohortRules, clock: Clock, ledger: Ledger
) -> _Stays:
    is_paper, last_seen = not rules.traits.follows_discharges, pl.max_horizontal(ADMIT, DISCHARGE)
    read = visits.gather_visits(source, rules.covariates, options.date_order, ledger)
    read, periods = followup.with_periods(read.with_row_index("visit"), source, options.date_order)
    is_tracking = followup.tracks_last_contact(read)
    emergencies = read.select("patient", "visit_class", time=last_seen).filter(visit_class=details.EMERGENCY)
    kept = stays.keep_admissions(read, clock.as_of, ledger)
    others = read.join(kept, on="visit", how="anti").select(ROW, "patient_id", "visit_class", end=last_seen)
    read = read.select(*KEYS, "visit")
    visits.check_visit_counts(source.visits, kept)
    ledger.steps += [step for step in source.flow if step.number]
    admitted = pl.when(pl.col("visit").is_in(kept["visit"].implode())).then("visit")
    codes = read_codes(source, read.with_columns(admitted), options, ledger)

    end = followup.find_followup(
        source, kept, periods, is_tracking, clock, rules, Ledger() if is_paper else ledger
    )
    records_end, shifted_dates = kept.select(last_seen.max()).item(), followup.has_shifted_dates(source, kept)
    kept = stays.known_at(kept, clock.as_of).with_columns(followup_end=end.stated)
    kept = ledger.drop("Begins after --as_of", kept, ADMIT.gt(clock.as_of))
    if is_paper:
        has_codes = pl.col("visit").is_in(codes.rows["visit"].unique().implode())
        kept = stays.drop_for_the_paper(kept, has_codes, options.predicting, ledger)
    else:
        kept = stays.drop_uncounted(kept, ledger)
    kept = stays.number_stays(kept, not is_paper, ledger)
    table = stays.join_visits(kept, source.has_lengths, ledger).with_columns(in_hospital=False)
    table = stays.discharged_at(table, clock.as_of) if options.in_hospital else table
    table = followup.follow(table, end, clock.as_of)
    deadlines = table.select(pl.when(not is_paper).then(outcomes.next_admission())).to_series()
    members = kept.select(*KEYS, "visit", "stay", "in_progress", deadline=deadlines[kept["stay"]])
    return _Stays(table, members, codes, emergencies.drop("visit_class"), others, records_end, shifted_dates)


def _group(
    names: list[str], found: VisitCodes, options: ReadOptions, rules: CohortRules, ledger: Ledger
) -> groups.Grouping:
    ccs = maps.read_ccs(options.ccs) if options.ccs else {}
    grouping = groups.group_codes(names, found.own_groups, options.custom_groups or {}, ccs, rules.targets)
    taken = grouping.group_names[grouping.code_groups[list(grouping.unlisted_codes)]].tolist()
    alone, unit = sum(not group[3:].isdigit() for group in taken), "distinct codes"
    ledger.count(
        "changed", "Not in the CCS map: grouped with its nearest relatives", len(taken) - alone, unit
    )
    ledger.count("changed", "Not in the CCS map: its ICD category is its group", alone, unit)
    if (
        "icd9pcs" not in ccs
        and np.strings.startswith(grouping.group_names[grouping.is_target], "pr:icd9-").any()
    ):
        ledger.assumptions.append(
            "ICD-9 procedures are grouped by their two-digit category. Their CCS groups need --ccs."
        )
        _log.warning(ledger.assumptions[-1])
    return grouping


def _emergencies(
    source: Source, found: pl.DataFrame, table: pl.DataFrame, options: ReadOptions, ledger: Ledger
) -> pl.DataFrame:
    """The `patient` and `time` of each emergency visit's end, for LACE."""
    if source.emergencies is not None:
        times = dates.read_times(source.emergencies, ["time"], options.date_order)
        patients = table.select("patient_id", "patient").unique()
        return (
            times.with_columns(source.emergencies["patient_id"])
            .join(patients, on="patient_id")
            .drop("patient_id")
        )
    if len(found):
        return found
    ledger.assumptions.append(
        "The records have no emergency visits, so LACE counts acute stays in the 6 months before instead."
    )
    return table.filter("is_acute").select("patient", time=DISCHARGE.fill_null(ADMIT))


def _events(
    source: Source, made: _Stays, options: ReadOptions, rules: CohortRules, clock: Clock, ledger: Ledger
) -> Events | None:
    if "events" in (options.skipped or ()):
        return None
    if tables := [*source.events, *events.visits_as_events(made.others, source.visits)]:
        return events.summarise(tables, made.table, clock.as_of, options.date_order, ledger)
    if "events" in rules.inputs and not options.predicting:
        raise UserError(f"{source.description} has no events. Give --events, or take them out of --inputs.")
    return None


def _with_indices(
    table: pl.DataFrame, coded: CodedStays, emergencies: pl.DataFrame, has_codes: bool
) -> pl.DataFrame:
    charlson, illness = indices.comorbidity(coded.matrix, coded.names.tolist())
    earlier = outcomes.count_emergencies(table, emergencies).to_numpy()
    lace = indices.lace(table["length_days"].to_numpy(), table["is_acute"].to_numpy(), illness, earlier)
    return table.with_columns(charlson=charlson if has_codes else np.nan, lace=lace)


def _final_columns(table: pl.DataFrame) -> pl.DataFrame:
    """The columns that `Cohort.stays` documents."""
    is_row, stay = pl.col("is_row"), pl.col("stay").cast(pl.Int64)
    is_first = pl.col("patient").ne_missing(pl.col("patient").shift())
    return table.select(
        pl.col(KEYS).cast(pl.String),
        (is_first.cum_sum().cast(pl.Int64) - 1).alias("patient"),
        (stay - pl.when(is_first).then(stay).forward_fill()).alias("position"),
        *("admit_time", "discharge_time", "gap_days", "length_days", "is_row"),
        (~pl.col("ends_in_death") & DISCHARGE.is_not_null()).alias("is_live"),
        pl.when(is_row).then("outcome").otherwise(Outcome.CENSORED.value).cast(pl.Int8),
        pl.when(is_row).then("days"),
        pl.when(is_row).then("next_stay").otherwise(-1),
        "age",
        pl.col(_TEXTS).cast(pl.String),
        *("charlson", "lace", "followup_end", "death_time", "primary_code", "in_hospital"),
        *(["text"] if "text" in table else []),
    )


def _state_assumptions(
    source: Source, table: pl.DataFrame, rules: CohortRules, clock: Clock, ledger: Ledger
) -> None:
    say = ledger.assumptions.append
    if not rules.traits.follows_discharges:
        say(
            "The paper's protocol: patients with two or more coded visits, nothing merged, and waits timed "
            "from admission to admission with no censoring. It cannot give a risk."
        )
    if clock.as_of < datetime.datetime.max:
        say(f"Only what was known on {clock.as_of:%Y-%m-%d} is used, and follow-up ends by then.")
    deaths = table["death_time"].drop_nulls().unique()
    if deaths.is_empty():
        say("The records hold no deaths, so a patient who died counts as not readmitted.")
    elif len(deaths) >= _FEWEST_DEATH_DATES and (deaths.dt.day() == 1).all():
        say(
            "Every death is dated the first of a month, so only its month seems to be known. A visit later "
            "in that month counts as after death."
        )
    if not source.has_lengths:
        say("The records have no discharges: waits run from admission, and LACE scores no length of stay.")
    ledger.assumptions += source.assumptions


def _fingerprint(
    final: pl.DataFrame,
    covariates: pl.DataFrame,
    matrix: sparse.csr_array,
    names: list[str],
    found: Events | None,
) -> str:
    """A digest of the content. A number is the same whether its file typed it or spelled it."""
    digest = hashlib.sha256("\n".join(names).encode())
    for cells in (*final.select(*_FINGERPRINTED, pl.col("^text$")), *covariates):
        numbers = cells.cast(pl.Float64, strict=False) if cells.name in covariates else cells
        cells = numbers if numbers.null_count() == cells.null_count() else cells
        if cells.dtype in (pl.String, pl.Object):
            for start in range(0, len(cells), 10_000):  # Notes run to gigabytes.
                digest.update(
                    "\0".join([cell or "" for cell in cells[start : start + 10_000].to_list()]).encode()
                )
        else:
            digest.update(np.ascontiguousarray(cells.to_physical().cast(pl.Float64).fill_null(np.inf)).data)
    for part in (matrix.indptr, matrix.indices):
        digest.update(np.ascontiguousarray(part, np.int32).data)
    if found is not None:
        digest.update("\n".join(found.names).encode() + found.starts.tobytes())
        for cells in found.rows:
            digest.update(np.ascontiguousarray(cells.fill_null(0)).data)
    return digest.hexdigest()[:16]
