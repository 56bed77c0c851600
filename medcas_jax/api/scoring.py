"""Writing a run's scores and report."""

from pathlib import Path

from medcas_jax.evaluation import results
from medcas_jax.runs.assessment import Assessment
from medcas_jax.runs.checkup import check_up
from medcas_jax.runs.saving import write_run


def write_assessment(folder: Path, assessment: Assessment, with_run: bool) -> str:
    """Writes `metrics.json`, `report.html` and if asked the run. Returns a short table for the terminal."""
    from medcas_jax.report.run.assembly import write_report  # Spares those who only score from matplotlib.

    findings, monitoring = assessment.findings(), check_up(assessment)
    if with_run:
        write_run(assessment.run, folder)
    results.write_metrics(folder / "metrics.json", findings, monitoring)
    write_report(folder / "report.html", findings, assessment.sample.split, monitoring)
    return results.summary(findings) + (f"\n\n{monitoring.summary()}" if monitoring else "")
