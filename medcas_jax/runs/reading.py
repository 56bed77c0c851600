"""Reading records under a run's own rules, and holding them to what it learned from."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

from medcas_jax import runtime
from medcas_jax.errors import UserError
from medcas_jax.inputs import changes
from medcas_jax.inputs.stays import SOURCE_COLUMNS, odd_cells
from medcas_jax.inputs.text_encoder import saved_encoder
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.options import CohortRules, flag_fields
from medcas_jax.records.schema import Cohort
from medcas_jax.runs.acquaintance import lost_histories
from medcas_jax.runs.run import Run


def read_cohort(
    run: Run, data: Any = None, allow_changes: str | Sequence[str] = (), **options: Any
) -> Cohort:
    """Loads records as the run's were loaded, and holds them to what it learned from.

    Args:
        run: The model.
        data: The records.
        allow_changes: The inputs that may differ from training's, as a list or with commas between.
        **options: For `load_cohort`.

    Raises:
        UserError: If the records cannot be read, are a `Cohort` that was made in another way, or have
            changes that are not allowed.
    """
    runtime.refuse_after_fork()
    allowed = _allowed(run, allow_changes)
    cohort = load_records(run, data, allowed, options)
    found = changes.find_changes(run.vocabulary, run.inputs, cohort)
    if refused := [name for name in found if name not in allowed]:
        raise UserError(
            f"{cohort.source} differs from what the model learned from: "
            f"{'; '.join(found[name] for name in refused)}.\n"
            f"Correct that, or add --allow_changes={','.join([*allowed, *refused])} to go on regardless."
        )
    return cohort


def unseen_codes(run: Run, cohort: Cohort) -> list[str]:
    """A sentence on the codes that the model does not know, if there are any."""
    distinct, occurrences = run.unseen_codes(cohort)
    if not distinct:
        return []
    return [
        f"Unseen codes: the model never saw, or saw too seldom to keep, {distinct:,} of this data's "
        f"{len(cohort.code_names):,} codes ({occurrences / cohort.codes.nnz:.1%} of its entries). "
        "Each counts through its group, if known."
    ]


def allowed_changes(run: Run, cohort: Cohort) -> list[str]:
    """A sentence on each change in a cohort that `read_cohort` let through."""
    found = changes.find_changes(run.vocabulary, run.inputs, cohort)
    return [f"Risks may be off, since this data differs from training's: {what}." for what in found.values()]


def input_notes(run: Run, cohort: Cohort, allows_changes: bool) -> list[str]:
    """Sentences on all in a cohort from `read_cohort` that the model could not take as it is."""
    changed = allowed_changes(run, cohort) if allows_changes else []
    lost = filter(None, [lost_histories(run, cohort)])
    return [*lost, *changed, *unseen_codes(run, cohort), *odd_cells(run.inputs, cohort)]


def changeable(run: Run) -> list[str]:
    """The names that `allow_changes` takes."""
    return [
        *run.rules.covariates,
        *SOURCE_COLUMNS,
        changes.DEATHS,
        changes.CODES,
        changes.EVENTS,
        changes.NOTES,
    ]


def _allowed(run: Run, given: str | Sequence[str]) -> list[str]:
    names = [name.strip() for name in (given.split(",") if isinstance(given, str) else given) if name.strip()]
    if wrong := [name for name in names if name not in changeable(run)]:
        raise UserError(f"--allow_changes has {wrong[0]!r}. Choose from: {', '.join(changeable(run))}.")
    return names


def load_records(run: Run, data: Any, allowed: Sequence[str], options: dict[str, Any]) -> Cohort:
    """Loads records as the run's were, perhaps without the `allowed` covariates, and checks nothing."""
    if fixed := sorted(options.keys() & {"preset", *flag_fields(CohortRules)}):
        raise UserError(f"{fixed[0]} is one of the model's own rules. Drop it, or train another model.")
    if isinstance(data, Cohort):
        if unused := [name for name, value in options.items() if name != "predicting" and value is not None]:
            raise UserError(f"{unused[0]} cannot change a Cohort. Give the DataFrame or the path instead.")
        if data.rules != run.rules:
            raise UserError(
                "This Cohort has other rules than the model. Give the DataFrame or the path instead."
            )
        return data
    if data is None and not options.get("dataset") and (not run.origin["simulated"] or run.correction):
        raise UserError("Give --data the records to use. This model was not made for the simulated hospital.")
    notes = run.vocabulary.notes
    saved_encoder(notes.encoder if notes else None, options.get("text_encoder"))  # Records can take minutes.
    saved: dict[str, Any] = {"rules": run.rules, "custom_groups": {**run.custom_groups, **run.private_groups}}
    learned = {changes.EVENTS: run.vocabulary.events, changes.NOTES: run.vocabulary.notes}
    saved["skipped"] = [name for name, one in learned.items() if one is None]
    if data is not None and options.get("dataset") in (None, "csv"):
        saved["code_system"] = _own_system(run)
    return _load_what_there_is(data, allowed, saved | options)


def _load_what_there_is(data: Any, optional: Sequence[str], options: dict[str, Any]) -> Cohort:
    """Loads a cohort with as many of the `optional` covariates as the records have."""
    rules = options["rules"]

    def load(left_out: Sequence[str]) -> Cohort:
        kept = tuple(name for name in rules.covariates if name not in left_out)
        return load_cohort(data, **{**options, "rules": dataclasses.replace(rules, covariates=kept)})

    left_out = [name for name in rules.covariates if name in optional]
    cohort = load(left_out)
    for name in list(left_out):
        with contextlib.suppress(UserError):
            cohort = load([other for other in left_out if other != name])
            left_out.remove(name)
    return dataclasses.replace(cohort, rules=rules)


def _own_system(run: Run) -> str | None:
    """The system of all the run's codes, unless it is ICD, which the reader can tell from the codes."""
    systems = {name.partition(":")[0] for name in run.vocabulary.code_names}
    return next((name for name in systems if len(systems) == 1 and not name.startswith("icd")), None)
