import dataclasses
import json
import math

import numpy as np
import pytest

import medcas_jax
from medcas_jax.errors import UserError
from medcas_jax.methods import registry
from medcas_jax.records.options import CohortRules
from medcas_jax.settings import validated
from tests.evaluation.cohorts import random_cohort


def leaves(settings, path=()):
    for name, value in settings.items():
        yield from leaves(value, (*path, name)) if isinstance(value, dict) else [(*path, name)]


@pytest.mark.parametrize("protocol", ["default", "paper"])
def test_every_setting_of_every_method_refuses_nonsense_by_name(protocol):
    for name in registry.METHODS:
        method = registry.get_method(name, protocol)
        assert registry.get_method(name, protocol, dataclasses.asdict(method)) == method
        for path in leaves(dataclasses.asdict(method)):
            negatives = [] if path[-1] in ("seen_change", "brings_offset") else [-1]
            for changes in ("off", *negatives, math.nan, math.inf, [1], {"a": 1}):
                for part in reversed(path):
                    changes = {part: changes}
                with pytest.raises(UserError, match=f"setting {'.'.join(path)} "):
                    registry.get_method(name, protocol, changes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"network": {"cascade": "off"}}}, "cascade is 'off'. Give one of 'soft', 'single'"),
        ({"settings": {"network": {"dropout": 1}}}, "network.dropout is 1. .* under 1"),
        ({"settings": {"network": {"graph": 0}}}, "True or False"),
        ({"settings": {"network": {"build": 1}}}, "no setting network.build. Choose from: marker_dim"),
        ({"settings": {"network": 3}}, "Give network as a dict"),
        ({"settings": []}, "Give settings as a dict"),
        ({"settings": {"training": {"learning_rate": 0}}}, "above 0"),
        ({"model": "linear:codes", "settings": {"features": "visit"}}, "setting features"),
        ({"model": "lace", "epochs": 0}, "epochs is 0"),
        ({"epochs": 2.5}, "epochs is 2.5. Give a whole number"),
        ({"epochs": True}, "epochs is True"),
        ({"seed": -1}, "seed is -1"),
        ({"seed": None}, "seed is None"),
    ],
)
def test_fit_names_a_wrong_setting(options, message):
    with pytest.raises(UserError, match=message):
        medcas_jax.fit(random_cohort(5)[0], **options)


def test_numpy_values_and_lists_become_plain_ones():
    method = registry.get_method("medcas", "default", {"network": {"alpha": np.float32(2), "state_dim": 8.0}})
    saved = json.dumps(dataclasses.asdict(registry.with_training(method, {"epochs": np.int64(3)})))
    assert all(part in saved for part in ('"alpha": 2.0,', '"state_dim": 8,', '"epochs": 3,'))
    assert validated(CohortRules(covariates=np.array(["ward"]))).covariates == ("ward",)
    with pytest.raises(UserError, match=r"covariates is 'ward'\. Give a list"):
        validated(CohortRules(covariates="ward"))
