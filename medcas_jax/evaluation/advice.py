"""Sentences that the terminal and the report share: how a model stands to its rivals, and how surely."""

import math

from medcas_jax.evaluation.findings import AGAINST, LOGISTIC, ROUGH_BELOW, RunFindings
from medcas_jax.evaluation.scores import at_time

_RIVALS = {AGAINST: "the other run", LOGISTIC: "a logistic regression on the same records"}


def contrasts(findings: RunFindings) -> list[str]:
    """For each rival that gives risks, a verdict by paired log loss, and the differences behind it."""
    return [text for name in _RIVALS if name in findings.scores and (text := _contrast(findings, name))]


def caution(findings: RunFindings) -> str:
    """A sentence if the test is too small for useful intervals, with the remedy if there is one."""
    sizes = {"patients": findings.num_patients}
    for time in findings.main_times:
        readmitted = findings.statuses[time].readmitted
        sizes[f"readmissions within {time:g} days"] = int(readmitted.sum())
        sizes[f"discharges without a readmission by {time:g} days"] = int((~readmitted).sum())
    scarce = next((what for what, size in sizes.items() if size < ROUGH_BELOW), None)
    if scarce is None:
        return ""
    info = findings.info
    is_by_patient = not (info.external or info.folds or info.since is not None)
    return (
        f"The test has fewer than {ROUGH_BELOW} {scarce}. Its figures, and their intervals too, are rough."
        + " Train with --folds=5 to score every patient." * is_by_patient
    )


def _contrast(findings: RunFindings, name: str) -> str:
    figures, is_better, is_worse = [], False, False
    for time in findings.main_times:
        auc, loss = (findings.gain(at_time(metric, time), name) for metric in ("auc", "log_loss"))
        if math.isfinite(auc.estimate):
            is_better, is_worse = is_better or loss.high < 0, is_worse or loss.low > 0
            shown = f" and log loss {loss.format('+.4f')}" * (time in findings.open_times)
            figures.append(f"at {time:g} days, AUC {auc.format('+.3f')}{shown}")
    if not figures:
        return ""
    rival = _RIVALS[name]
    if is_better and is_worse:
        verdict = f"The model's risks are better at one time, and worse at another, than those of {rival}."
    elif is_better or is_worse:
        verdict = f"The model's risks are {'better' if is_better else 'worse'} than those of {rival}."
    else:
        verdict = f"The model's risks are not clearly different from those of {rival}."
    if name == LOGISTIC and not is_better:
        verdict += " On this test it adds nothing to the risks that --model=counts-logistic gives."
    elif name == LOGISTIC and findings.info.recalibrated:
        verdict += " But only the model was recalibrated."
    return f"{verdict} Paired differences: {'; '.join(figures)}."
