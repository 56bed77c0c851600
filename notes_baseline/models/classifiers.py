"""The four classifiers and their search spaces.

A family fits many settings in one go, sharing what work it can: logistic regression walks C from a warm
start, and fewer trees or epochs are read off a longer fit.
"""

import itertools
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC

from notes_baseline.models import logistic
from notes_baseline.models.scorers import Linear, Network, Scorer, TreeScorer

Setting = Mapping[str, Any]

# liblinear has one random generator a process, and a Dask worker runs several threads.
_LIBLINEAR = threading.Lock()
_MIN_LEAF_WEIGHT = 10
_NARROW_COLUMNS = 200


class Family(NamedTuple):
    """A kind of classifier.

    Attributes:
        settings: The search space, in the order in which it is cheapest to fit.
        fit: From features, labels, settings in that order and a seed, to one scorer a setting.
        scorer: The type of those scorers.
    """

    settings: tuple[Setting, ...]
    fit: Callable[[sparse.csr_array, np.ndarray, Sequence[Setting], int], Iterator[Scorer]]
    scorer: type[Scorer]


def for_all_folds(setting: Setting, folds: int) -> Setting:
    """Keeps the penalty on each note as it was in cross-validation, for the fit to all training notes.

    With the same C, more notes give larger scores, which the calibration from the folds would overstate.
    """
    return {**setting, "C": setting["C"] * (1 - 1 / folds)} if "C" in setting else setting


def _fit_logistic(
    features: sparse.csr_array, labels: np.ndarray, settings: Sequence[Setting], seed: int
) -> Iterator[Linear]:
    return logistic.fit_path(features, labels, [setting["C"] for setting in settings])


def _fit_svm(
    features: sparse.csr_array, labels: np.ndarray, settings: Sequence[Setting], seed: int
) -> Iterator[Linear]:
    is_wide = features.shape[1] > _NARROW_COLUMNS
    solver = {"dual": True, "tol": 0.1} if is_wide else {"dual": False, "tol": 1e-3}
    mean_note = features.mean(axis=0)
    for setting in settings:
        model = LinearSVC(**setting, **solver, class_weight="balanced", max_iter=100_000, random_state=seed)
        with _LIBLINEAR:
            weights = model.fit(features, labels).coef_[0]
        # A margin has no natural zero. Centring makes scores from different folds comparable.
        yield Linear(weights, -mean_note @ weights)


def _fit_trees(
    features: sparse.csr_array, labels: np.ndarray, settings: Sequence[Setting], seed: int
) -> Iterator[TreeScorer]:
    import xgboost

    leaf_weight = min(_MIN_LEAF_WEIGHT, len(labels) * labels.var() / 40)
    # A note weighs at most 1/4, so a word in fewer notes than this could never be split on.
    can_split = np.bincount(features.indices, minlength=features.shape[1]) >= 4 * leaf_weight
    can_split[0] = True  # XGBoost needs a column, even a useless one.
    columns = np.flatnonzero(can_split)
    data = xgboost.QuantileDMatrix(features[:, columns], labels, max_bin=16, nthread=1)
    fixed = {
        "objective": "binary:logistic",
        "eta": 0.08,
        "min_child_weight": leaf_weight,
        "subsample": 0.8,
        "colsample_bytree": 0.5,
        "max_bin": 16,
        "nthread": 1,
        "seed": seed,
    }
    for depth, group in itertools.groupby(settings, key=lambda setting: setting["depth"]):
        counts = [setting["trees"] for setting in group]
        booster = xgboost.train({**fixed, "max_depth": depth}, data, max(counts))
        yield from (TreeScorer(booster[:count], columns) for count in counts)


def _fit_network(
    features: sparse.csr_array, labels: np.ndarray, settings: Sequence[Setting], seed: int
) -> Iterator[Network]:
    # With thousands of words the network overfits within a few epochs; with few columns it needs longer.
    pace = 1 if features.shape[1] > _NARROW_COLUMNS else 3
    inputs = _dense_if_narrow(features).astype(np.float32)
    for units, group in itertools.groupby(settings, key=lambda setting: setting["units"]):
        model = MLPClassifier(
            (units,),
            learning_rate_init=pace * 0.064 / units,
            alpha=0.01,
            batch_size=int(np.clip(len(labels) // 25, 2, 200)),
            random_state=np.random.RandomState(seed),
        )
        epochs = 0
        for setting in group:
            while epochs < pace * setting["rounds"]:
                _one_epoch(model, inputs, labels)
                epochs += 1
            (hidden, output), (hidden_bias, output_bias) = model.coefs_, model.intercepts_
            yield Network(hidden.copy(), hidden_bias.copy(), output[:, 0].copy(), output_bias[0])


def _one_epoch(model: MLPClassifier, inputs: Any, labels: np.ndarray) -> None:
    """scikit-learn turns Ctrl-C into a warning and carries on, which would save a half-trained fit."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Training interrupted by user")
        try:
            model.partial_fit(inputs, labels, classes=[0, 1])
        except UserWarning as warning:
            if isinstance(warning.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise


def _dense_if_narrow(features: sparse.csr_array) -> Any:
    return features if features.shape[1] > _NARROW_COLUMNS else features.toarray()


def _grid(**values: Sequence[float]) -> tuple[Setting, ...]:
    return tuple(dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values()))


FAMILIES = {
    "lr": Family(_grid(C=np.geomspace(0.01, 100, 30).tolist()), _fit_logistic, Linear),
    "svm": Family(_grid(C=np.geomspace(0.001, 3, 30).tolist()), _fit_svm, Linear),
    "xgb": Family(
        _grid(depth=(1, 2, 4), trees=(10, 15, 25, 35, 50, 70, 100, 130, 160, 200)), _fit_trees, TreeScorer
    ),
    "mlp": Family(_grid(units=(16, 32, 64), rounds=range(1, 11)), _fit_network, Network),
}
