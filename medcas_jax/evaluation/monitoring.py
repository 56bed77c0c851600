"""The monthly check of a model in use: keep it, recalibrate it or retrain it.

Recalibration mends the level and the spread of risks, and cannot mend their order. So a fall in the AUC calls
for retraining, and a level or a slope that is off for recalibration. Drifted inputs alone call for neither.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from medcas_jax.evaluation.months import LIMIT_ERRORS, Months, Span
from medcas_jax.evaluation.profile import Profile
from medcas_jax.evaluation.risk import risk_metrics
from medcas_jax.evaluation.scores import risk_at
from medcas_jax.forecast import Forecast
from medcas_jax.inputs.drift import Drift
from medcas_jax.records.schema import Cohort

LATEST_MONTHS = (1, 2, 3, 6)
"""The spans that are checked, beside that of all months. Short ones see a jump, and long ones a creep."""

_RANKING_MONTHS = 3
_AUC_SWAY = 0.01
_FAIR_SLOPES = (0.8, 1.25)
_FEWEST_TO_RANK = 20
_MOST_NAMED = 5


class Verdict(NamedTuple):
    """What to do, and why. `action` is `None` if nothing can be judged yet. `reason` gives away no count."""

    action: Literal["keep", "recalibrate", "retrain"] | None
    reason: str

    def __str__(self) -> str:
        return f"Verdict: {self.action or 'none yet'}. {self.reason}"


@dataclasses.dataclass(frozen=True, eq=False)
class Monitoring:
    """What the check found.

    Attributes:
        verdict: What to do.
        months: The discharges whose outcome is due.
        spans: The latest months and then all of them, as they were checked. None, if no outcome is due.
        drift: The inputs that have moved, the most first.
        profile: What they were held against.
    """

    verdict: Verdict
    months: Months
    spans: list[Span]
    drift: Sequence[Drift]
    profile: Profile

    @property
    def alarm(self) -> Span | None:
        """The span that lies farthest beyond its limits, if any does."""
        return _farthest_beyond(self.spans)

    def as_json(self) -> dict[str, Any]:
        """For `metrics.json`. It hides no small count."""
        names = self.months.names
        return {
            "verdict": self.verdict.action,
            "reason": self.verdict.reason,
            "days": self.months.days,
            "observed_expected": self.spans[-1].ratio if self.spans else None,
            "auc_when_trained": self.profile.auc,
            "months": [_span_json(self.months.span(at, at + 1)) for at, name in enumerate(names) if name],
            "spans": [_span_json(span) for span in self.spans],
            "drift": [dict(zip(("input", "before", "now", "size"), one, strict=False)) for one in self.drift],
        }

    def summary(self) -> str:
        """For the terminal."""
        shown = [span for span in reversed(self.spans) if span is self.spans[-1] or span is self.alarm]
        lines = [_span_line(span, self.months.days) for span in shown]
        if names := [one.name for one in self.drift]:
            more = f"; and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
            lines.append(f"Drifted inputs: {'; '.join(names[:_MOST_NAMED])}{more}.")
        return "\n".join([*lines, str(self.verdict)])


def monitor(
    cohort: Cohort, forecast: Forecast, lace: Forecast, profile: Profile, drift: Sequence[Drift] = ()
) -> Monitoring:
    """Checks a model's risks for discharges that it did not learn from.

    Args:
        cohort: What happened.
        forecast: The model's, with risks.
        lace: For the same rows. The ranking is held against it if the run kept no AUC of its own.
        profile: The run's.
        drift: To be reported.
    """
    months = Months.of(cohort, forecast, profile.level_error)
    count = len(months.names)
    starts = sorted({max(count - latest, 0) for latest in (*LATEST_MONTHS, count) if count}, reverse=True)
    spans = [months.span(start, count) for start in starts]
    if not spans or np.isnan(spans[-1].high):
        why = f"Too few discharges have been followed for {months.days:g} days. Check again with more."
        return Monitoring(Verdict(None, why), months, spans, drift, profile)
    verdict = _ranking_fault(months, lace, profile) or _level_fault(spans) or _slope_fault(months)
    return Monitoring(verdict or _no_fault(spans[-1]), months, spans, drift, profile)


def _ranking_fault(months: Months, lace: Forecast, profile: Profile) -> Verdict | None:
    count, lace_risk = len(months.names), np.asarray(risk_at(lace, months.days))[months.is_due]
    for start in sorted({0, max(count - _RANKING_MONTHS, 0)}):
        keep, status, resamples = months.between(start, count)
        if min(status.readmitted.sum(), (~status.readmitted).sum()) < _FEWEST_TO_RANK:
            continue
        auc = resamples.auc(months.risk[keep], *status)
        bar = resamples.auc(lace_risk[keep], *status) if profile.auc is None else np.array([profile.auc])
        fall = bar - auc
        if fall[0] > LIMIT_ERRORS * np.linalg.norm([np.nanstd(fall[1:]), profile.auc_error, _AUC_SWAY]):
            against = "LACE does" if profile.auc is None else "it did when it was trained"
            return Verdict(
                "retrain",
                f"It ranks discharges{_since(months.names[start])} worse than {against}: an AUC of "
                f"{auc[0]:.2f}, against {bar[0]:.2f}. Recalibration cannot mend that.",
            )
    return None


def _level_fault(spans: list[Span]) -> Verdict | None:
    if (span := _farthest_beyond(spans)) is None:
        return None
    window = f" --since={span.first}-01" * (span is not spans[-1])
    return Verdict(
        "recalibrate",
        f"Discharges{_since(span.first)} had {'more' if span.ratio > 1 else 'fewer'} readmissions than "
        f"expected, beyond the limits. If the records are whole, use eval_medcas --recalibrate{window}.",
    )


def _slope_fault(months: Months) -> Verdict | None:
    _, status, resamples = months.between(0, len(months.names))
    slope = risk_metrics(months.risk, status, resamples)["calibration_slope"]
    off = slope[0] - np.clip(slope[0], *_FAIR_SLOPES)
    if status.readmitted.sum() < _FEWEST_TO_RANK or not abs(off) > LIMIT_ERRORS * slope[1:].std():
        return None
    return Verdict(
        "recalibrate",
        f"Its risks are spread too {'widely' if off < 0 else 'narrowly'}: the calibration slope is "
        f"{slope[0]:.2f}. Use eval_medcas --recalibrate.",
    )


def _no_fault(whole: Span) -> Verdict:
    return Verdict(
        "keep",
        "Readmissions are within the limits, and the ranking shows no clear fall. With this many discharges, "
        f"a lasting rise of under {whole.high / whole.expected - 1:.0%} is likely to pass unseen.",
    )


def _farthest_beyond(spans: list[Span]) -> Span | None:
    return max((span for span in spans if span.excess > 1), key=lambda span: span.excess, default=None)


def _since(month: str) -> str:
    return month and f" since {month}"


def _span_json(span: Span) -> dict[str, Any]:
    auc = dict(zip(("auc", "auc_low", "auc_high"), span.auc, strict=True))
    return span._asdict() | auc | {"observed_expected": span.ratio, "beyond_limits": span.excess > 1}


def _span_line(span: Span, days: float) -> str:
    low, high = span.low / span.expected, span.high / span.expected
    limits = f"; limits {low:.2f} to {high:.2f}" if np.isfinite(high) else ""
    return (
        f"Observed over expected at {days:g} days{span.months and f', {span.months}'}: {span.ratio:.2f} "
        f"({span.observed:.1%} against {span.expected:.1%}{limits})."
    )
