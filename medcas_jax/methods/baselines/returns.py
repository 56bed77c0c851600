"""Learning only from the stays after which the patient came back, as the published baselines do."""

import dataclasses

import numpy as np

from medcas_jax.errors import UserError
from medcas_jax.methods.contract import Problem
from medcas_jax.methods.neural.network_method import NetworkMethod
from medcas_jax.methods.neural.workbench import Workbench
from medcas_jax.model.gradients import Kernels
from medcas_jax.training.batching import Layout


@dataclasses.dataclass(frozen=True)
class NextVisitMethod(NetworkMethod):
    """A network that has no use for a censored wait, and so is given only the stays with a next visit."""

    def workbench(self, problem: Problem, kernels: Kernels, layout: Layout) -> Workbench:
        has_next = problem.cohort.stays["next_stay"].to_numpy() >= 0
        train, validation = (rows[has_next[rows]] for rows in (problem.train_rows, problem.validation_rows))
        require_returns(problem, train, validation)
        return super().workbench(
            problem._replace(train_rows=train, validation_rows=validation), kernels, layout
        )


def require_returns(problem: Problem, *parts: np.ndarray) -> None:
    """Refuses a problem in which any of these parts, the stays that end in a readmission, is empty."""
    if not all(map(len, parts)):
        raise UserError(
            f"Too few patients in {problem.cohort.source} came back for this model to learn from. "
            "Give more records."
        )
