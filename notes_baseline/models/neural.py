"""The paper's two recurrent models: an LSTM over a note's words, and a hierarchical one with attention."""

import itertools
import logging
import re
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from medcas_jax.inputs.words import prune, tokenize
from notes_baseline.data.dataset import NotesDataset
from notes_baseline.settings import SearchSettings

logger = logging.getLogger(__name__)

_PAD, _UNKNOWN = 0, 1
_SENTENCE_END = re.compile(r"[.!?]\s|[\u3002\uff01\uff1f]|\n\s*\n")
_SENTENCE_WORDS = 24
_MOST_WORDS, _MOST_SENTENCES = 8192, 1024
_WIDTH = 32
_BATCH = 32
_MAX_EPOCHS = 30
_PATIENCE_STEPS = 150
_RUN_ONCE = {"xla_backend_optimization_level": 0}  # It compiles far sooner.


class WordLstm(nn.Module):
    """Reads (notes, words) ids. The largest value of each unit over the note goes to the output."""

    vocabulary_size: int

    @nn.compact
    def __call__(self, ids: Array) -> Array:
        states: Any = nn.RNN(nn.OptimizedLSTMCell(_WIDTH))(nn.Embed(self.vocabulary_size, _WIDTH)(ids))
        return nn.Dense(1)(jnp.where((ids != _PAD)[..., None], states, -1.0).max(axis=1))[:, 0]


class HierarchicalLstm(nn.Module):
    """Reads (notes, sentences, words) ids, attending to words and then to sentences (Yang et al., 2016)."""

    vocabulary_size: int

    @nn.compact
    def __call__(self, ids: Array) -> Array:
        words = ids.reshape(-1, ids.shape[-1])
        sentences = _Summary()(nn.Embed(self.vocabulary_size, _WIDTH)(words), words != _PAD)
        notes = _Summary()(sentences.reshape(*ids.shape[:2], -1), ids[..., 0] != _PAD)
        return nn.Dense(1)(notes)[:, 0]


class _Summary(nn.Module):
    """A bidirectional LSTM, and a mean of its states weighted by attention."""

    @nn.compact
    def __call__(self, inputs: Array, mask: Array) -> Array:
        forward, backward = (nn.RNN(nn.OptimizedLSTMCell(_WIDTH // 2)) for _ in range(2))
        states = nn.Bidirectional(forward, backward)(inputs, seq_lengths=mask.sum(axis=1))
        energy = nn.Dense(1, use_bias=False)(jnp.tanh(nn.Dense(_WIDTH)(states)))[..., 0]
        weights = jax.nn.softmax(jnp.where(mask, energy, -1e9)) * mask
        return jnp.einsum("bt,btd->bd", weights, states)


def fit_and_score(
    model: str, dataset: NotesDataset, fit: np.ndarray, validation: np.ndarray, settings: SearchSettings
) -> np.ndarray:
    """Trains `lstm` or `han` on the rows `fit`, and returns every note's logit at the best epoch."""
    # Word order needs the small words, so nothing is stopped.
    vocabulary = prune(dataset.counts[fit], settings.min_df, 1.0, frozenset())
    ids_of = {word: number for number, word in enumerate(vocabulary, _UNKNOWN + 1)}
    encode = _sentences if model == "han" else _words
    notes = [encode(text, ids_of) for text in dataset.notes["text"]]
    most = _MOST_SENTENCES if model == "han" else _MOST_WORDS
    if cut := sum(len(note) > most for note in notes):
        logger.warning("%s reads only the start of %d very long notes.", model, cut)
        notes = [note[:most] for note in notes]
    network = (HierarchicalLstm if model == "han" else WordLstm)(len(vocabulary) + _UNKNOWN + 1)
    labels = dataset.labels.astype(np.float32)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(5e-3, weight_decay=0.05))
    apply: Any = jax.jit(network.apply)

    @jax.jit
    def step(params: Any, state: Any, ids: Array, targets: Array, weights: Array) -> tuple[Any, Any]:
        def loss(params: Any) -> Array:
            return optax.sigmoid_binary_cross_entropy(apply(params, ids), targets) @ weights / _BATCH

        updates, state = optimizer.update(jax.grad(loss)(params), state, params)
        return optax.apply_updates(params, updates), state

    def logits(params: Any, rows: np.ndarray) -> np.ndarray:
        scores = np.empty(len(notes))
        for batch in _batches(notes, rows):
            scores[batch] = np.asarray(apply(params, _padded(notes, batch)))[: len(batch)]
        return scores[rows]

    initialise = jax.jit(network.init, compiler_options=_RUN_ONCE)
    params = best = initialise(jax.random.key(settings.seed), _padded(notes, fit[:1]))
    state, rng = optimizer.init(params), np.random.default_rng(settings.seed)
    least, steps_since_best = np.inf, 0
    for epoch in range(_MAX_EPOCHS):
        batches = _batches(notes, rng.permutation(fit))
        for batch in (batches[number] for number in rng.permutation(len(batches))):
            weights = (np.arange(_BATCH) < len(batch)).astype(np.float32)
            params, state = step(
                params, state, _padded(notes, batch), np.resize(labels[batch], _BATCH), weights
            )
        scores = logits(params, validation)
        loss = np.mean(np.logaddexp(0, scores) - labels[validation] * scores)
        logger.info("%s, epoch %d: validation loss %.4f", model, epoch + 1, loss)
        steps_since_best += len(batches)
        if loss < least - 1e-3:
            best, least, steps_since_best = params, loss, 0
        elif steps_since_best >= _PATIENCE_STEPS:
            break
    return logits(best, np.arange(len(notes)))


def _words(text: str, ids_of: dict[str, int]) -> np.ndarray:
    return np.array([ids_of.get(word, _UNKNOWN) for word in tokenize(text)], np.int32)


def _sentences(text: str, ids_of: dict[str, int]) -> np.ndarray:
    """Returns (sentences, words) ids. A long sentence runs on into the next row."""
    sentences = (_words(sentence, ids_of) for sentence in _SENTENCE_END.split(text))
    rows = [np.pad(ids, (0, -len(ids) % _SENTENCE_WORDS)) for ids in sentences]
    return np.concatenate(rows).reshape(-1, _SENTENCE_WORDS)


def _padded_length(length: int) -> int:
    """Lengths go up in powers of two, so that few shapes are compiled."""
    return max(16, 1 << (length - 1).bit_length())


def _batches(notes: Sequence[np.ndarray], rows: np.ndarray) -> list[np.ndarray]:
    """Cuts rows into batches of one padded length each."""
    lengths = np.array([_padded_length(len(notes[row])) for row in rows])
    groups = (rows[lengths == length] for length in np.unique(lengths))
    return list(itertools.chain(*(np.split(group, range(_BATCH, len(group), _BATCH)) for group in groups)))


def _padded(notes: Sequence[np.ndarray], batch: np.ndarray) -> np.ndarray:
    first = notes[batch[0]]
    ids = np.full((_BATCH, _padded_length(len(first)), *first.shape[1:]), _PAD, np.int32)
    for position, row in enumerate(batch):
        ids[position, : len(notes[row])] = notes[row]
    return ids
