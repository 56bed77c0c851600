"""The embedded hospital, in which stays set off later ones. Its truth integrates the competing clocks."""

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.simulators import truth
from medcas_jax.simulation import cascades, plain
from medcas_jax.simulation.conditions import REASONS, tables


def simulate(num_patients: int, seed: int) -> truth.Simulation:
    rng = np.random.default_rng(seed)
    people = plain.draw_people(num_patients, rng)
    rounds = list(cascades.rounds(people, rng))
    entry_day = rounds[0].visits["admit_day"].to_numpy()
    steps = [
        truth.Step(visits, groups, np.isin(visits["patient"], state.patient), *_truth_after(state, entry_day))
        for visits, groups, state in rounds
    ]
    children = pd.concat([step.stays for step in steps], ignore_index=True).query("parent >= 0")
    parent_ids = plain.identify(children.assign(number=children["parent"]))["visit_id"]
    parents = plain.identify(children).assign(parent_visit_id=parent_ids).reset_index(drop=True)
    return truth.assemble(people, steps, rng)._replace(parents=parents)


def _truth_after(state: cascades.PatientState, entry_day: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    clocks, count = cascades.clocks_after(state), len(state.patient)
    hazard = -np.diff(np.stack([clocks.remaining(days) for days in truth.EDGES_DAYS], axis=1))
    owner = sparse.csr_array(
        (np.ones(len(hazard)), (clocks.row, np.arange(len(hazard)))), shape=(count, len(hazard))
    )
    total = owner @ hazard
    ends_in_bin = np.exp(total - np.cumsum(total, axis=1)) * -np.expm1(-total)
    incidence = hazard * (ends_in_bin / total)[clocks.row] * (clocks.reason != cascades.DEATH)[:, None]

    on_record = (incidence * truth.still_followed(state.day - entry_day[state.patient])[clocks.row]).sum(1)
    illness = cascades.illness_weights(state.chronic)
    reasons = illness / illness.sum(axis=1, keepdims=True)
    reasons *= on_record[clocks.reason == cascades.NEW_ILLNESS, None]
    reasons += owner @ (on_record[:, None] * (clocks.reason[:, None] == np.arange(len(REASONS))))
    brought = reasons / reasons.sum(axis=1, keepdims=True) @ tables().given_reason
    background = cascades.background_probs(state.age, state.male, state.chronic)
    return 1 - (1 - background) * (1 - brought), truth.risks(owner @ incidence)
