"""The paper's MEDCAS in PyTorch, as the peer of the speed benchmark.

It has ragged code sums, length buckets built once, the fused GRU and Adam, rows that leave the batch when
their patient ends, and attention in chunks that see only the keys before them. It reads records with
medcas's own loader, so only the network differs. As a script it trains, scores and saves, like train_medcas:

python -m benchmarks.torch_peer --data=visits.csv --out=weights.npz --epochs=100
"""

import copy
import itertools
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from absl import flags
from torch import Tensor, nn
from torch.nn import functional

from medcas_jax import runtime
from medcas_jax.commands import cli
from medcas_jax.inputs import encoding
from medcas_jax.inputs.encoding import EncodedStays
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.options import CohortRules
from medcas_jax.records.splits import Split, split_patients

_DIM, _ATTENTION, _NEGATIVES, _ALPHA, _BETA, _PATIENTS, _CHUNK = 128, 64, 2, 0.01, 100.0, 128, 16


class Bucket(NamedTuple):
    """Patients of like length, longest first: V visits, E edges, and N visits that have a next one."""

    stays: np.ndarray  # (V,)
    lengths: list[int]  # Of each patient, without the last visit.
    codes: Tensor  # (E,)
    offsets: Tensor  # (V,)
    edge_visit: Tensor  # (E,)
    grid: Tensor  # (patients, T) visits, padded
    cells: Tensor  # (N,) places in the flattened grid
    log_gap: Tensor  # (V,)
    weight: Tensor  # (V,)
    next_groups: Tensor  # (N, G)
    has_groups: Tensor  # (N,)
    log_days: Tensor  # (N,)


def buckets(visits: EncodedStays, stays: np.ndarray, targets: int, device: str = "cpu") -> list[Bucket]:
    """Cuts the patients of `stays` into batches of 128 by length."""
    firsts = stays[visits.position[stays] == 0]
    counts = np.diff(np.append(np.flatnonzero(visits.position[stays] == 0), len(stays)))
    made = []
    for chosen in np.array_split(np.argsort(-counts, kind="stable"), -(-len(counts) // _PATIENTS)):
        sizes = counts[chosen]
        own = np.concatenate(
            [first + np.arange(size) for first, size in zip(firsts[chosen], sizes, strict=True)]
        )
        steps = np.arange(sizes[0] - 1)
        real = steps < sizes[:, None] - 1
        grid = ((np.cumsum(sizes) - sizes)[:, None] + steps) * real
        rows, codes = own[grid[real]], visits.codes[own]
        arrays = (
            codes.indices.astype(np.int64),
            codes.indptr[:-1].astype(np.int64),
            np.repeat(np.arange(len(own)), np.diff(codes.indptr)),
            grid,
            np.flatnonzero(real),
            visits.log_gap[own],
            np.repeat(1 / sizes / len(sizes), sizes).astype(np.float32),
            np.unpackbits(visits.groups[visits.next_stay[rows]], axis=1, count=targets).astype(np.float32),
            visits.next_stay[rows] >= 0,
            visits.log_days[rows],
        )
        made.append(Bucket(own, (sizes - 1).tolist(), *(torch.from_numpy(a).to(device) for a in arrays)))
    return made


def decoder_step(
    state: Tensor, from_input: Tensor, keys: Tensor, values: Tensor, mask: Tensor, *weights: Tensor
) -> Tensor:
    from_state, query = (state @ weights[0]).split([3 * _DIM, _ATTENTION], dim=1)
    theta = torch.softmax(torch.tanh(keys + query[:, None]) @ weights[2] + mask, dim=1)
    from_input = torch.addmm(from_input, torch.bmm(theta[:, None], values)[:, 0], weights[1])
    (input_gates, input_new), (state_gates, state_new) = (
        part.split([2 * _DIM, _DIM], dim=1) for part in (from_input, from_state)
    )
    reset, update = torch.sigmoid(input_gates + state_gates).chunk(2, dim=1)
    return torch.lerp(torch.tanh(torch.addcmul(input_new, reset, state_new)), state, update)


class Peer(nn.Module):
    """Its weights have the names and shapes of medcas's."""

    def __init__(self, params: Mapping[str, np.ndarray], compiled: bool = False) -> None:
        super().__init__()
        self.weights = nn.ParameterDict({name: torch.tensor(value) for name, value in params.items()})
        self.step: Callable[..., Tensor] = (
            torch.compile(decoder_step, dynamic=True) if compiled else decoder_step
        )
        nodes, weights = np.polynomial.legendre.leggauss(32)
        self.register_buffer(
            "rule", torch.tensor(np.array([(nodes + 1) / 2, weights / 2]), dtype=torch.float32)
        )

    def forward(self, batch: Bucket, negatives: Tensor | None) -> tuple[Tensor, Tensor]:
        """Returns the losses on groups, time and the graph, and the (N, G) probabilities."""
        w = self.weights
        markers = functional.embedding_bag(batch.codes, w["visit_table"], batch.offsets, mode="sum")
        markers = markers + w["visit_bias"]
        graph = markers.new_zeros(())
        if negatives is not None:
            codes = functional.embedding(torch.cat([batch.codes[:, None], negatives], dim=1), w["code_table"])
            logits = (codes * markers.index_select(0, batch.edge_visit)[:, None]).sum(2)
            logits = logits + (markers @ w["code_bias"]).index_select(0, batch.edge_visit)[:, None]
            edges = functional.softplus(-logits[:, 0]) + functional.softplus(logits[:, 1:]).sum(1)
            graph = edges @ batch.weight[batch.edge_visit]
        inputs = torch.cat([markers, batch.log_gap[:, None]], dim=1)
        encoded, decoded = self._states(functional.embedding(batch.grid, inputs), batch.lengths)
        visit = batch.grid.flatten()[batch.cells]
        encoded, decoded = (
            states.flatten(0, 1).index_select(0, batch.cells) for states in (encoded, decoded)
        )
        weight = batch.weight[visit]
        probs = torch.softmax(torch.addmm(w["what/Dense_0/bias"], decoded, w["what/Dense_0/kernel"]), dim=1)
        groups = functional.binary_cross_entropy(probs, batch.next_groups, reduction="none").sum(1)
        states = torch.cat([encoded, decoded, markers.index_select(0, visit)], dim=1)
        log_rate = torch.addmm(w["when/Dense_0/bias"], states, w["when/Dense_0/kernel"])
        rise = w["when/slope"] * batch.log_days
        integral = batch.log_days * (torch.exp(log_rate + rise[:, None] * self.rule[0]) @ self.rule[1])
        time = (integral - log_rate[:, 0] - rise) @ weight
        return torch.stack([groups @ (weight * batch.has_groups), _ALPHA * time, _BETA * graph]), probs

    def _states(self, inputs: Tensor, lengths: list[int]) -> tuple[Tensor, Tensor]:
        w = self.weights
        encoder, decoder = (
            torch.cat([w[name][:_DIM], (w["time_context"] @ w[name][_DIM:])[None]])
            for name in ("encoder_input", "decoder_input")
        )
        gru = [encoder.T, w["encoder_state"].T, w["encoder_bias"], torch.zeros_like(w["encoder_bias"])]
        gru = [weight.contiguous() for weight in gru]
        inner = (w["decoder_state"], w["decoder_context"], w["attention_score"][:, 0])
        first = state = inputs.new_zeros(len(lengths), _DIM)
        keys, values = inputs.new_zeros(len(lengths), 0, _ATTENTION), inputs.new_zeros(len(lengths), 0, _DIM)
        encoded, decoded = [], []
        for chunk in inputs.split(_CHUNK, dim=1):
            done = keys.shape[1]
            active = sum(length > done for length in lengths)
            chunk, state = chunk[:active], state[:active]
            new, last = torch.gru(chunk, first[None, :active], gru, True, 1, 0.0, self.training, False, True)
            first, values = last[0], torch.cat([values[:active], new], dim=1)
            keys = torch.cat(
                [keys[:active], new @ w["attention_keys/kernel"] + w["attention_keys/bias"]], dim=1
            )
            masks = inputs.new_full((chunk.shape[1], keys.shape[1]), -torch.inf).triu(done + 1)
            states = []
            for from_input, mask in zip((chunk @ decoder + w["decoder_bias"]).unbind(1), masks, strict=True):
                states.append(state := self.step(state, from_input, keys, values, mask, *inner))
            for whole, part in ((encoded, new), (decoded, torch.stack(states, dim=1))):
                whole.append(functional.pad(part, (0, 0, 0, 0, 0, len(lengths) - active)))
        return torch.cat(encoded, dim=1), torch.cat(decoded, dim=1)


def random_params(codes: int, targets: int) -> dict[str, np.ndarray]:
    rng, gates = np.random.default_rng(0), 3 * _DIM
    matrices = {
        **dict.fromkeys(("visit_table", "code_table"), (codes, _DIM)),
        **dict.fromkeys(("encoder_input", "decoder_input"), (2 * _DIM, gates)),
        **dict.fromkeys(("encoder_state", "decoder_context"), (_DIM, gates)),
        **dict.fromkeys(("visit_bias", "code_bias", "time_context"), (_DIM,)),
        **dict.fromkeys(("encoder_bias", "decoder_bias"), (gates,)),
        "decoder_state": (_DIM, gates + _ATTENTION),
        "attention_score": (_ATTENTION, 1),
        "when/slope": (),
    }
    layers = {
        "attention_keys": (_DIM, _ATTENTION),
        "what/Dense_0": (_DIM, targets),
        "when/Dense_0": (gates, 1),
    }
    for name, shape in layers.items():
        matrices |= {f"{name}/kernel": shape, f"{name}/bias": shape[1:]}
    return {name: np.asarray(rng.normal(0, 0.05, shape), np.float32) for name, shape in matrices.items()}


def epochs(peer: Peer, batches: Sequence[Bucket]) -> Iterator[list[float]]:
    """Trains without end, yielding each epoch's mean losses."""
    parts = [
        [weights for weights in peer.parameters() if (weights.ndim > 1) == wide] for wide in (True, False)
    ]
    optimiser = torch.optim.Adam(
        [{"params": parts[0], "weight_decay": 1e-3}, {"params": parts[1]}], 1e-3, fused=True
    )
    rng, codes = np.random.default_rng(0), len(peer.weights["code_table"])
    while True:
        total = torch.zeros(3, device=batches[0].codes.device)
        for index in rng.permutation(len(batches)):
            batch = batches[index]
            negatives = torch.randint(codes, (len(batch.codes), _NEGATIVES), device=batch.codes.device)
            optimiser.zero_grad()
            losses = peer(batch, negatives)[0]
            losses.sum().backward()
            optimiser.step()
            total += losses.detach()
        yield (total / len(batches)).tolist()


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("data", None, "Records in the plain format.", flag_values=values)
    flags.DEFINE_string("out", None, "Where to save the weights.", flag_values=values)
    flags.DEFINE_integer("epochs", 100, "Epochs.", flag_values=values)
    flags.DEFINE_integer("threads", None, "PyTorch's threads.", flag_values=values)


def train_from_flags(values: flags.FlagValues) -> None:
    runtime.keep_freed_memory()
    torch.set_flush_denormal(True)
    torch.set_num_threads(values.threads or torch.get_num_threads())
    cohort = load_cohort(values.data, rules=CohortRules(protocol="paper"))
    split = split_patients(cohort)[cohort.stays["patient"].to_numpy()]
    vocabulary = Vocabulary.learn(cohort, np.flatnonzero(split != Split.TEST))
    visits, targets = encoding.encode(cohort, vocabulary), vocabulary.num_targets
    train, validation, test = (buckets(visits, np.flatnonzero(split == part), targets) for part in Split)
    peer = Peer(random_params(vocabulary.num_codes, targets))
    best_loss, best = np.inf, peer.state_dict()
    curve = []
    for losses in itertools.islice(epochs(peer, train), values.epochs):
        curve.append(losses)
        with torch.no_grad():
            loss = sum(float(peer(batch, None)[0].sum()) for batch in validation)
        if loss < best_loss:
            best_loss, best = loss, copy.deepcopy(peer.state_dict())
    peer.load_state_dict(best)
    with torch.no_grad():
        top = [batch.next_groups.gather(1, peer(batch, None)[1].topk(10).indices) for batch in test]
    recall = torch.cat(top).sum(1) / torch.cat([batch.next_groups for batch in test]).sum(1)
    np.savez(values.out, **{name: weights.numpy() for name, weights in best.items()})
    print(json.dumps({"last losses": curve[-1], "Recall@10": float(recall.nanmean())}))


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, train_from_flags, argv)


if __name__ == "__main__":
    sys.exit(main())
