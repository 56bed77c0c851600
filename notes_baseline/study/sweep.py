"""Choosing the number of topics, on training notes alone."""

import dataclasses
import functools

import numpy as np
import pandas as pd

from medcas_jax.inputs.words import WordCounts
from medcas_jax.storage.arrays import Arrays
from notes_baseline.models import features
from notes_baseline.models.classifiers import FAMILIES
from notes_baseline.models.search import Search, auc, score_settings
from notes_baseline.settings import SWEEP_SEEDS, SWEEP_TOPICS, SearchSettings


def sweep_topics(search: Search) -> pd.DataFrame:
    """Returns the cross-validated AUC of logistic regression on topics alone: a row a count, a column a seed.

    Topics see no labels, so each set is learned once from all training notes, not once a fold.
    """
    counts = search.inputs.counts[search.split.train]
    tasks = {
        f"sweep-{topics}-{offset}": functools.partial(
            _judge,
            counts,
            search.train_labels,
            search.folds,
            dataclasses.replace(search.settings, topics=topics, seed=search.settings.seed + offset),
        )
        for topics in SWEEP_TOPICS
        for offset in range(SWEEP_SEEDS)
    }
    results = search.workers.run("Sweeping topic counts", tasks)
    aucs = np.reshape([results[name]["auc"] for name in tasks], (len(SWEEP_TOPICS), SWEEP_SEEDS))
    return pd.DataFrame(aucs, index=SWEEP_TOPICS)


def _judge(counts: WordCounts, labels: np.ndarray, folds: np.ndarray, settings: SearchSettings) -> Arrays:
    shares = features.join([features.new_transformer("lda", settings).fit_transform(counts)])
    aucs, space = [], FAMILIES["lr"].settings
    for number in range(settings.folds):
        held = folds == number
        scores = score_settings("lr", shares[~held], labels[~held], shares[held], space, settings.seed)
        aucs.append(auc(scores, labels[held]))
    return {"auc": np.asarray(np.mean(aucs, axis=0).max())}
