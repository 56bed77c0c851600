"""From a path or a DataFrame to a `Cohort`."""

import dataclasses
import datetime
import logging
import os
import typing
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from medcas_jax import runtime, settings
from medcas_jax.codes.planned import read_cms_lists
from medcas_jax.errors import UserError
from medcas_jax.records.assembly import assemble
from medcas_jax.records.followup import Clock
from medcas_jax.records.locations import open_database, with_tables
from medcas_jax.records.options import INPUTS, LAST_VISIT, CohortRules, Date, ReadOptions, flag_fields
from medcas_jax.records.readers import meds, mimic, omop, plain
from medcas_jax.records.readers.fhir import reader as fhir
from medcas_jax.records.schema import Cohort
from medcas_jax.records.source import Source
from medcas_jax.tables import dates, headers
from medcas_jax.tables.formats import Frame
from medcas_jax.tables.urls import is_url

_log = logging.getLogger(__name__)

type Data = str | Path | Frame | Cohort

FOLDER_READERS: dict[str, Callable[[Path, ReadOptions, Sequence[str]], Source]] = {
    "mimic": mimic.read,
    "omop": omop.read,
    "meds": meds.read,
    "fhir": fhir.read,
}
DATABASE_READERS = {"mimic": mimic.read, "omop": omop.read}
_OUTCOME_COLUMNS = ("deathtime", "followupend", "dod", "readmitted")
_MEASURE_DAYS = 30.0


def load_cohort(
    data: str | Path | Frame | None = None, *, rules: CohortRules | None = None, **options: Any
) -> Cohort:
    """Reads records and applies the cohort rules.

    Args:
        data: A file, a glob, a folder, the URL of a database, or a pandas or Polars DataFrame. With no
            `dataset` either, a simulated hospital.
        rules: How records become outcomes.
        **options: Any field of `ReadOptions`, any flag of the rules, such as `unplanned=True`, and `preset`.

    Raises:
        UserError: If the records cannot be read, or could be read in more than one way.
    """
    runtime.refuse_after_fork()
    rule_fields = flag_fields(CohortRules)
    changes = {field.name: options.pop(flag) for flag, field in rule_fields.items() if flag in options}
    changes |= {"protocol": preset} if (preset := options.pop("preset", None)) is not None else {}
    read = _checked_options(data, options)
    rules = _checked_rules(rules or CohortRules(), changes, read)
    if read.skipped is None:
        read = dataclasses.replace(read, skipped=rules.unread)
    if read.text_encoder and not read.reads_notes:
        raise UserError("--text_encoder reads notes, which are not among this model's inputs. Drop it.")
    end = read.followup_end
    clock = Clock(
        end if end in (None, LAST_VISIT) else dates.read_time(end, "--followup_end", read.date_order),  # type: ignore[arg-type]
        last_moment(read.as_of, read.date_order),
    )
    return assemble(_read(read, rules.covariates), read, rules, clock)


def as_cohort(data: Data | None, options: Mapping[str, Any]) -> Cohort:
    """The cohort that is given, or that `load_cohort` makes of the data."""
    if not isinstance(data, Cohort):
        return load_cohort(data, **options)
    if options:
        raise UserError(f"{next(iter(options))} cannot change a Cohort. Give it to load_cohort.")
    return data


def protocol_of(data: Data | None, options: Mapping[str, Any]) -> str:
    """The protocol that `as_cohort` will follow, told without reading anything."""
    rules = data.rules if isinstance(data, Cohort) else options.get("rules") or CohortRules()
    return options.get("preset") or rules.protocol


def last_moment(as_of: Date | None, date_order: str | None, flag: str = "--as_of") -> datetime.datetime:
    """The last moment that is known: that of `as_of`, or the end of its day."""
    if as_of is None:
        return datetime.datetime.max
    time = dates.read_time(as_of, flag, date_order)
    return time if ":" in str(as_of) else time.replace(hour=23, minute=59, second=59)


def _checked_options(data: Any, options: Mapping[str, Any]) -> ReadOptions:
    known = {field.name for field in dataclasses.fields(ReadOptions)}
    if unknown := sorted(options.keys() - known):
        flags = ", ".join([*flag_fields(ReadOptions), *flag_fields(CohortRules)])
        raise UserError(f"There is no option {unknown[0]}. Choose from: {flags}.")
    dataset = options.get("dataset") or ("demo" if data is None else "csv")
    read = ReadOptions(**{**options, "data": data, "dataset": dataset})
    kinds = typing.get_type_hints(ReadOptions)
    for name in ("dataset", "date_order", "leading_zeros"):
        settings.checked(name, getattr(read, name), kinds[name])
    if not 0 <= (settings.checked("coding_days", read.coding_days, kinds["coding_days"]) or 0) <= 3_650:
        raise UserError(f"--coding_days is {read.coding_days:g}. Give 0 to 3650.")
    for name, field in flag_fields(ReadOptions).items():
        value, layout = getattr(read, name), field.metadata.get("layout", dataset)
        if layout != dataset and (isinstance(value, Frame) or value):
            raise UserError(f"--{name} goes with --dataset={layout} and --data. Drop it, or give those.")
    for name in ("schema", "visits"):
        if getattr(read, name) is not None and not is_url(data):
            raise UserError(f"--{name} goes with a database as --data. Drop it, or give one.")
    return read


def _checked_rules(rules: CohortRules, changes: Mapping[str, Any], read: ReadOptions) -> CohortRules:
    lists = {
        name for name, value in changes.items() if isinstance(value, str) and getattr(CohortRules, name) == ()
    }
    changes = {name: value.split(",") if name in lists else value for name, value in changes.items()}
    rules = settings.validated(dataclasses.replace(rules, **changes))
    if rules.measure:
        if (
            rules.horizon_days not in (CohortRules.horizon_days, _MEASURE_DAYS)
            or not rules.traits.follows_discharges
        ):
            raise UserError("--measure=cms is 30 days from discharge. Drop --horizon_days and --preset.")
        if not (read.cms_tables or rules.cms_lists):
            raise UserError("--measure=cms needs CMS's tables. Give their folder as --cms_tables.")
        rules = dataclasses.replace(rules, horizon_days=_MEASURE_DAYS, unplanned_only=True)
    if read.cms_tables and not rules.unplanned_only:
        raise UserError("--cms_tables says which stays are planned. Add --unplanned or --measure=cms.")
    if read.cms_tables and not rules.cms_lists:
        found = read_cms_lists(Path(read.cms_tables).expanduser(), with_exclusions=bool(rules.measure))
        rules = dataclasses.replace(rules, cms_lists=tuple(found.items()))
    if not 1 <= rules.horizon_days <= 36_500:
        raise UserError(f"--horizon_days is {rules.horizon_days:g}. Give 1 to 36500.")
    if rules.min_age is not None and rules.max_age is not None and rules.min_age > rules.max_age:
        raise UserError("--min_age is above --max_age. Swap them.")
    if rules.inputs and not {"codes"} <= set(rules.inputs) <= set(INPUTS):
        raise UserError(
            f"--inputs is {','.join(rules.inputs)}. Give codes, and any of: {', '.join(INPUTS[1:])}."
        )
    if len(set(rules.inputs)) > 1 and not rules.traits.reads_inputs:
        raise UserError("The paper's protocol reads only codes. Drop --inputs or --preset.")
    for name in rules.covariates:
        if headers.key(name) in _OUTCOME_COLUMNS:
            raise UserError(f"--covariates has {name}, which is not known at discharge. Take it out.")
    return rules


def _read(options: ReadOptions, covariates: Sequence[str]) -> Source:
    data, dataset = options.data, str(options.dataset)
    if dataset == "demo":
        if data is not None:
            raise UserError("--dataset=demo is simulated and reads no --data. Drop one of the two.")
        return _read_demo(options, covariates)
    if data is None and dataset == "mimic":
        data = os.environ.get("MIMIC_DIR") or "data/mimic"
        if not Path(data).is_dir():
            raise UserError(
                f"No MIMIC tables are at {data}. Give --data or set MIMIC_DIR.\n"
                "The open demo is at https://physionet.org/content/mimic-iv-demo/2.2/"
            )
    if data is None or (isinstance(data, str) and not data.strip()):
        raise UserError(f"--dataset={dataset} needs --data=PATH.")
    if not isinstance(data, str | Path | Frame):
        raise UserError(f"The data is a {type(data).__name__}. Give a path, or a pandas or Polars DataFrame.")
    if is_url(data):
        return _read_database(options, covariates)
    is_folder = not isinstance(data, Frame) and Path(data).expanduser().is_dir()
    if dataset == "csv":
        if is_folder:
            raise UserError(
                f"{data} is a folder. Add --dataset=mimic, omop, meds or fhir, or name its files."
            )
        return plain.read(options, covariates)
    if isinstance(data, Frame) or not is_folder:
        what = "a DataFrame" if isinstance(data, Frame) else data
        raise UserError(f"--dataset={dataset} reads a folder, and {what} is not one. Check --data.")
    return FOLDER_READERS[dataset](Path(data).expanduser(), options, covariates)


def _read_database(options: ReadOptions, covariates: Sequence[str]) -> Source:
    if options.dataset == "csv":
        return plain.read(with_tables(options), covariates)
    if options.dataset not in DATABASE_READERS:
        raise UserError(f"--dataset={options.dataset} reads a folder, not a database. Check --data.")
    return DATABASE_READERS[options.dataset](open_database(options), options, covariates)


def _read_demo(options: ReadOptions, covariates: Sequence[str]) -> Source:
    if options.notes:
        from medcas_jax.simulation.psychiatric import simulate_psychiatric_unit

        name, frame = "a simulated psychiatric unit", simulate_psychiatric_unit()
    else:
        from medcas_jax.simulation.discharge_notes import with_notes
        from medcas_jax.simulation.events import simulate_events
        from medcas_jax.simulation.hospital import simulate_hospital

        name, frame = "a simulated hospital", with_notes(simulate_hospital())
        options = dataclasses.replace(options, events=simulate_events(frame))
    _log.warning("Using %s: its patients are invented. Give --data to use your own records.", name)
    source = plain.read(dataclasses.replace(options, data=frame), covariates)
    return dataclasses.replace(source, description=name)
