"""Reads and checks records, and writes cohort.csv, the cohort flow, Table 1 and a report. Trains nothing."""

from collections.abc import Sequence

from absl import flags

import medcas_jax
from medcas_jax.commands import cli, data_flags


def define_flags(values: flags.FlagValues) -> None:
    data_flags.define_data_flags(values)
    data_flags.define_rule_flags(values)
    cli.define_output_flags(values, "the cohort and its report")
    flags.DEFINE_string("as_of", None, "Use only what was known on this date.", flag_values=values)
    flags.DEFINE_string(
        "why",
        None,
        "Print what each rule did to the patient with this id. Writes nothing without --out.",
        flag_values=values,
    )


def build_from_flags(values: flags.FlagValues) -> None:
    from medcas_jax.records.listing import patient_story

    out = values.out or values.why is None
    options = data_flags.cohort_options(values) | {"as_of": values.as_of, "why": values.why}
    cohort, _, folder = medcas_jax.build_cohort(out=out, overwrite=values.overwrite, **options)
    if values.why is not None:
        print("\n".join(patient_story(cohort, values.why)))
    if folder is None:
        return
    for step in cohort.flow:
        label = step.reason if step.effect in ("read", "kept") else f"  {step.effect}: {step.reason}"
        print(f"{step.number:>11,}  {label}" + ("" if step.unit == "visits" else f" ({step.unit})"))
    print("", *cohort.assumptions, f"\nReport: {folder / 'report.html'}", sep="\n")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, build_from_flags, argv)
