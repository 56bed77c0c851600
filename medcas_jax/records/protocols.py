"""The two protocols, ours and the MEDCAS paper's, and all that differs between them outside the models."""

from typing import NamedTuple


class Protocol(NamedTuple):
    """How a cohort is made and learned from.

    Attributes:
        follows_discharges: Whether visits merge into stays, and a wait runs from a discharge and may end in
            death or censoring. Only then can there be risks. Else it runs from admission to admission.
        unit: What is forecast from, in the plural.
        validation_share: Of the patients.
        fewest_code_stays: A code in fewer stays gets no embedding, and speaks through its group alone.
        reads_inputs: Whether a network reads more than codes and gaps.
        weighs_stays: Whether a very frequent patient's stays count for less.
    """

    follows_discharges: bool
    unit: str
    validation_share: float
    fewest_code_stays: int
    reads_inputs: bool
    weighs_stays: bool


PROTOCOLS = {
    "default": Protocol(True, "discharges", 0.10, 20, reads_inputs=True, weighs_stays=True),
    "paper": Protocol(False, "visits", 0.05, 1, reads_inputs=False, weighs_stays=False),
}
