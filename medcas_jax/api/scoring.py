"""Writing a run's scores and report."""

from pathlib import Path

from medcas_jax.evaluation import results
from medcas_jax.runs.assessment import Assessment
from medcas_jax.runs.saving import write_run


def write_assessment(folder: Path, assessment: Assessment, with_run: bool) -> str:
    """Writes `metrics.json`, `report.html` and if asked the run. Returns a short table for the terminal."""
    from medcas_jax.report.run.assembly import write_report  # Spares those who only score from matplotlib.

    findings = assessment.findings()
    if with_run:
        write_run(assessment.run, folder)
    results.write_metrics(folder / "metrics.json", findings)
    write_report(folder / "report.html", findings, assessment.sample.split)
    return results.summary(findings)
