"""How much each discharge counts, in every fit and every score.

Someone on dialysis may have as many stays as hundreds of others, so late stays count for less. The weight
must be known at the discharge. One over the patient's number of stays is not: it is lower for those who go
on to return, and would bias every risk down.
"""

import numpy as np

from medcas_jax.records.schema import Cohort

_FULL_STAYS = 10
_FULL_IN_SERIES = 3
_SERIES_GAP_DAYS = 7
WEIGHTS_NOTE = (
    f"A patient's first {_FULL_STAYS} stays count in full, then stay n counts as ({_FULL_STAYS}/n)². In a "
    f"series of stays at most {_SERIES_GAP_DAYS} days apart, stay m counts as ({_FULL_IN_SERIES}/m)² if that "
    f"is less. So no patient counts for more than {2 * _FULL_STAYS} discharges."
)


def stay_weights(cohort: Cohort) -> np.ndarray:
    """Returns each stay's weight, as `WEIGHTS_NOTE` says. Under the paper's protocol they are all 1."""
    position, gap_days = (cohort.stays[name].to_numpy(float) for name in ("position", "gap_days"))
    if not cohort.rules.traits.weighs_stays:
        return np.ones(len(position))
    stay, begins_series = np.arange(len(position)), (position == 0) | (gap_days > _SERIES_GAP_DAYS)
    in_series = stay - np.maximum.accumulate(stay * begins_series)
    return np.minimum(_FULL_STAYS / (position + 1), _FULL_IN_SERIES / (in_series + 1)).clip(max=1) ** 2
