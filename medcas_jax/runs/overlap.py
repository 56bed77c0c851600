"""Telling whether two extracts hold the same stays, without keeping either."""

import numpy as np
import pandas as pd

from medcas_jax.records.schema import Cohort


def stay_digests(cohort: Cohort) -> np.ndarray:
    """A 64-bit digest of each stay's patient id and days of admission and discharge.

    Codes and visit ids are left out, because a later extract may have revised them.
    """
    stays = cohort.stays
    days = {
        name: stays[name].to_numpy().astype("datetime64[D]").astype(np.int64)
        for name in ("admit_time", "discharge_time")
    }
    keys = pd.DataFrame({"patient_id": stays["patient_id"].to_numpy(object), **days})
    return pd.util.hash_pandas_object(keys, index=False).to_numpy()
