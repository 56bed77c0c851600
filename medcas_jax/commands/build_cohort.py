"""Reads and checks records, and writes cohort.csv, the cohort flow, Table 1 and a report. Trains nothing."""

import dataclasses
from collections.abc import Sequence

from absl import flags

from medcas_jax import cli
from medcas_jax.commands import data_flags, output_flags


def define_flags(values: flags.FlagValues) -> None:
    data_flags.define_data_flags(values)
    data_flags.define_rule_flags(values)
    cli.define_output_flags(values, "the cohort and its report")
    flags.DEFINE_enum("preset", "default", ["default", "paper"], "Whose cohort rules.", flag_values=values)
    flags.DEFINE_string("as_of", None, "Use only what was known on this date.", flag_values=values)
    flags.DEFINE_string(
        "why",
        None,
        "Print what each rule did to the patient with this id. Writes nothing without --out.",
        flag_values=values,
    )


def build_from_flags(values: flags.FlagValues) -> None:
    from medcas_jax import files, output
    from medcas_jax.records import listing, splits

    names = ["cohort.csv", "flow.csv", "unmapped_codes.csv", "table1.csv", "report.html"]
    destination = output_flags.destination(values, [*names, "split.csv"] if values.split_date else names)
    rules = data_flags.rules_from_flags(values, values.preset)
    cohort = whole = data_flags.cohort_from_flags(values, rules, as_of=values.as_of, why=values.why)
    split = None
    if values.split_date is not None:
        cohort, split = splits.split_cohort(cohort, split_date=values.split_date)
    if values.why is not None:
        print("\n".join(listing.patient_story(cohort, values.why)))
        if values.out is None:
            return
    from medcas_jax.report import cohort as report

    identity = {"data": cohort.fingerprint, "rules": dataclasses.asdict(rules)}
    with output.output_folder(destination, "build_cohort", identity) as out:
        files.write_csv(out.results / "cohort.csv", listing.cohort_table(cohort))
        files.write_csv(out.results / "unmapped_codes.csv", listing.unlisted_table(whole))
        if split is not None:
            files.write_csv(out.results / "split.csv", splits.split_table(cohort, split))
        report.write_cohort_report(out.results, whole, cohort, split)
    for step in cohort.flow:
        label = step.reason if step.effect in ("read", "kept") else f"  {step.effect}: {step.reason}"
        print(f"{step.number:>11,}  {label}" + ("" if step.unit == "visits" else f" ({step.unit})"))
    print("", *cohort.assumptions, f"\nReport: {out.folder / 'report.html'}", sep="\n")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, build_from_flags, argv)
