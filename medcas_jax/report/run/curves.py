"""Calibration and decision curves. Every point rests on at least 11 readmissions and 11 others."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from medcas_jax.evaluation.bootstrap import Resamples, interval
from medcas_jax.evaluation.censoring import Status, Waits
from medcas_jax.evaluation.risk import net_benefit, quantiles
from medcas_jax.privacy import pooled_cuts
from medcas_jax.report import charts
from medcas_jax.report.page import Chart

_MOST_BANDS = 10
_CASES_A_BAND = 30


class Outcomes(NamedTuple):
    """Some discharges: one method's risks at one time, and what happened."""

    risk: np.ndarray
    waits: Waits
    status: Status
    resamples: Resamples


def safe_cuts(bins: np.ndarray, num_bins: int, readmitted: np.ndarray) -> np.ndarray:
    """Returns the edges between bins that leave no small count of either outcome between them."""
    counts = [np.bincount(bins[kind], minlength=num_bins) for kind in (readmitted, ~readmitted)]
    return pooled_cuts(np.column_stack(counts))


def calibration_chart(
    samples: Mapping[str, Outcomes], time_days: float, caption: str, *, same_rows: bool
) -> list[Chart]:
    """Returns a chart of observed against forecast risk, or none if no sample fills two bands.

    The samples are methods on the `same_rows`, or else groups of patients.
    """
    series = [_calibration_series(label, sample, time_days) for label, sample in samples.items()]
    if not any(np.size(line.x) > 1 for line in series):
        return []
    highest = max(np.nanmax(np.hstack([line.x, line.y, np.asarray(line.high, float), 0])) for line in series)
    span = (0, min(1.0, 1.05 * highest))
    drawing = charts.lines(
        [*series, charts.Series("", span, span, guide=True)],
        "Forecast risk",
        "Observed risk",
        x_range=span,
        y_range=span,
        x_percent=True,
        y_percent=True,
        colours=charts.COLOURS if same_rows else charts.GROUP_COLOURS,
    )
    return [Chart(drawing, caption)]


def decision_chart(samples: Mapping[str, Outcomes], caption: str, *, same_rows: bool) -> list[Chart]:
    """Returns a chart of net benefit, or none if no sample has a threshold that can be shown.

    Args:
        samples: By label.
        caption: Of the chart.
        same_rows: Whether the samples differ only in their risks, so that one line shows calling everyone.
    """
    observed = max(
        np.average(sample.status.readmitted, weights=sample.status.weights * sample.resamples.weights)
        for sample in samples.values()
    )
    # Thresholds up to four times the odds of the overall risk.
    thresholds = np.linspace(0, min(0.9, 4 * observed / (1 + 3 * observed)), 25)
    series = [_decision_series(label, sample, thresholds) for label, sample in samples.items()]
    if not any(np.size(line.x) > 1 for line in series):
        return []
    highest = max(np.nanmax(np.hstack([line.y, np.asarray(line.high, float), 0])) for line in series)
    last = max(np.r_[line.x, 0].max() for line in series)
    series.append(charts.Series("Call nobody" if same_rows else "", thresholds[[0, -1]], [0, 0], guide=True))
    if same_rows:
        everyone = observed - (1 - observed) * thresholds / (1 - thresholds)
        series.append(charts.Series("Call everyone", thresholds, 100 * everyone, guide=True))
    drawing = charts.lines(
        series,
        "Call at this risk or above",
        "Net benefit per 100 discharges",
        x_range=(0, min(thresholds[-1], 1.1 * last)),
        y_range=(-0.12 * highest, 1.05 * highest),
        x_percent=True,
        colours=charts.COLOURS if same_rows else charts.GROUP_COLOURS,
    )
    return [Chart(drawing, caption)]


def _calibration_series(label: str, sample: Outcomes, time_days: float) -> charts.Series:
    weights = sample.resamples.weights
    bands = int(np.clip(weights @ sample.status.readmitted // _CASES_A_BAND, 3, _MOST_BANDS))
    bins = np.searchsorted(quantiles(sample.risk, np.arange(1, bands) / bands, weights), sample.risk)
    cuts = safe_cuts(bins, bands, sample.status.readmitted)
    points = []
    for start, end in itertools.pairwise(cuts):
        band = (bins >= start) & (bins < end)
        observed = sample.resamples.subset(band).mean(*sample.waits.subset(band).status_at(time_days))
        points.append((np.average(sample.risk[band], weights=weights[band]), *interval(observed)))
    forecast, estimate, low, high = np.reshape(points, (-1, 4)).T
    return charts.Series(label, forecast, estimate, low, high, markers=True)


def _decision_series(label: str, sample: Outcomes, thresholds: np.ndarray) -> charts.Series:
    bins = np.searchsorted(thresholds[1:], sample.risk, "right")
    shown = thresholds[safe_cuts(bins, len(thresholds), sample.status.readmitted)[:-1]]
    draws = 100 * net_benefit(sample.risk, sample.status, sample.resamples, shown)
    if len(shown) < 2:  # It keeps its place, so that the others have the same colours in every chart.
        return charts.Series("", [], [], [], [])
    # Points are joined on the scale of odds, where calling everyone is a straight line. Chords on the chart's
    # own scale would dip under it.
    spanned = thresholds[thresholds <= shown[-1]]
    estimate, low, high = (
        np.interp(spanned / (1 - spanned), shown / (1 - shown), values)
        for values in np.transpose([interval(row) for row in draws])
    )
    return charts.Series(label, spanned, estimate, low, high)
