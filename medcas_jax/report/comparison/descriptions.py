"""What each method is, in a line for a reader who has not met it."""

import numpy as np

from medcas_jax.comparison.findings import ComparisonFindings
from medcas_jax.report.cohort_flow import shows_total

ABLATIONS = {
    "medcas-1": ("no cascade", "MEDCAS without its attention to the earlier visits that set one off."),
    "medcas-2": ("no graph", "MEDCAS without the graph that ties visits to their codes."),
    "medcas-3": ("no time context", "MEDCAS without its embedding of the time between visits."),
    "medcas-4": ("random edges", "MEDCAS with visits tied to random codes in its graph."),
    "medcas-5": ("one parent", "MEDCAS made to pick a single earlier visit as each one's cause."),
}
_METHODS = {
    "medcas": "A recurrent network that traces each visit to the earlier ones that set it off.",
    "med2vec": "A network that reads the last visit alone.",
    "doctor-ai": "A recurrent network over visits and the gaps between them.",
    "retain": "A network that weighs earlier visits, reading back from the latest.",
    "dipole": "A network that reads the history both ways and weighs its visits.",
    "t-lstm": "A recurrent network whose short-term memory fades across long gaps.",
    "medgraph": "A recurrent network on embeddings of the graph of visits and codes.",
    "poisson": "One steady rate of return for everyone.",
    "hawkes": "A rate of return that jumps after each visit and then fades.",
    "counts-logistic": "Logistic regression on the last stay, counts over the history, and demographics.",
    "counts-xgboost": "Boosted trees on the last stay, counts over the history, and demographics.",
    "frequent": "Gives everyone the commonest groups.",
    "repeat": "Expects the patient's own groups again.",
    "constant": "Gives everyone the training patients' risk and mean wait.",
    "lace": "The LACE index: length of stay, acuity, comorbidity and emergency visits.",
} | {name: line for name, (_, line) in ABLATIONS.items()}
_LEARNERS = {"linear": "Ridge regression", "xgboost": "Boosted trees' regression"}
_FEATURES = {
    "codes": "the visit's codes",
    "visit": "MEDCAS's embedding of the visit",
    "patient": "MEDCAS's embedding of the history",
}


def describe(name: str) -> str:
    """Returns the method's line, which is empty for one that has none yet."""
    learner, _, features = name.partition(":")
    if learner not in _LEARNERS:
        return _METHODS.get(name, "")
    inputs = " and ".join(_FEATURES[feature] for feature in features.split("+"))
    return f"{_LEARNERS[learner]} of the wait on {inputs}."


def described_stays(findings: ComparisonFindings) -> np.ndarray:
    """All stays; or only those forecast from, if the flow must leave out the number of all."""
    stays = findings.cohort.stays
    return np.flatnonzero(
        stays["is_row"] | shows_total(findings.cohort.flow, len(stays), len(findings.division.split))
    )
