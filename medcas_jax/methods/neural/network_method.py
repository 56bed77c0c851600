"""Any network as a method."""

import dataclasses
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

from medcas_jax import runtime
from medcas_jax.errors import UserError
from medcas_jax.forecast import Forecast
from medcas_jax.inputs import encoding
from medcas_jax.inputs.encoding import EncodedStays
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.methods.contract import Fitted, Params, Problem
from medcas_jax.methods.neural import base_rates, forward, programs, waits
from medcas_jax.methods.neural.stepping import Stepper, fastest_layout
from medcas_jax.methods.neural.workbench import Workbench
from medcas_jax.model.gradients import Kernels
from medcas_jax.model.network import BaseRates, Sizes
from medcas_jax.numerics.rounding import round_up
from medcas_jax.records.schema import Cohort
from medcas_jax.records.weights import stay_weights
from medcas_jax.settings import Count, NonNegative, Positive
from medcas_jax.training import batching, devices, loop, step

_CPU_BLOCK_PAIRS = 256
# An annealed training is meant to end at its best. A few validation patients cannot overrule that by chance:
# an earlier epoch must beat it by this much loss, summed over them.
_CHANCE_NATS = 40.0


class _Scaling(NamedTuple):
    """A setting for a cohort of the usual size, its power of the size, and its bounds."""

    usual: float
    power: float
    least: float = 0.0
    most: float = math.inf

    def at(self, size: float) -> float:
        return min(max(self.usual * size**self.power, self.least), self.most)


_USUAL_ROWS, _EPOCHS = 25_000, (3, 40)
_BATCH_VISITS, _STEPS = _Scaling(224, 0.5, 32, 1024), _Scaling(1400, 0.33)
_WEIGHT_DECAY = _Scaling(1.0, -0.5, most=8.0)


class NetworkConfig(Protocol):
    """A frozen dataclass of a network's settings."""

    def build(self, sizes: Sizes) -> nn.Module:
        """The network: `(batch, base_rates, seed=None) -> (Outputs, Losses)`."""


@dataclasses.dataclass(frozen=True)
class Training:
    """How a network is trained. What is `None` is set from the size of the data.

    Attributes:
        annealed: AdamW with a cosine schedule. If not, the paper's way: Adam at a fixed rate with an L2
            penalty, and under the paper's protocol each patient counting equally (Eq. 13).
        epochs: Passes over the training patients.
        batch_patients: Patients in an average batch, or fewer.
        learning_rate: Adam's step size, or its peak.
        weight_decay: AdamW's decay, or the L2 coefficient.
        decay_factor: Multiplies that, so that tuning can move a decay that is set from the data.
    """

    annealed: bool = True
    epochs: Count | None = None
    batch_patients: Count | None = None
    learning_rate: Positive = 6e-3
    weight_decay: NonNegative | None = None
    decay_factor: NonNegative = 1.0


PAPER_TRAINING = Training(
    annealed=False, epochs=100, batch_patients=128, learning_rate=1e-3, weight_decay=1e-3
)


@dataclasses.dataclass(frozen=True)
class NetworkMethod:
    """A network and how it is trained.

    Attributes:
        network: Its settings.
        training: How it is trained.
        edges: Whose edges its graph loss gets: the batch's `own` visits, or `random` ones (ablation 4).
    """

    network: NetworkConfig
    training: Training = Training()
    edges: Literal["own", "random"] | None = None

    @runtime.caching_compilations
    def fit(self, problem: Problem, scratch: Path | None = None, name: str = "") -> Fitted:
        course, state, base = self.prepare(problem, name)
        params, history = loop.train(course, state, scratch)
        return Fitted(traverse_util.flatten_dict({**params, forward.BASE: base._asdict()}, sep="/"), history)

    def workbench(self, problem: Problem, kernels: Kernels, layout: batching.Layout) -> Workbench:
        """Builds the network, and batches the problem. An annealed training's batches are small and whole."""
        stays, training = problem.encoded(), self.training
        rows, validation_rows = (r[stays.has_wait[r]] for r in (problem.train_rows, problem.validation_rows))
        if not len(rows) or not len(validation_rows):
            raise UserError(f"Too few patients in {problem.cohort.source} have a wait to learn from.")
        sizes = dataclasses.replace(_sizes(problem.vocabulary, problem.cohort), kernels=kernels)
        weights, patients = stay_weights(problem.cohort), len(np.unique(rows - stays.position[rows]))
        epochs, batch_visits, decay = _scale(training, math.ceil(weights[rows].sum()), patients)
        batches = batching.TrainingBatches(
            stays,
            rows,
            batch_visits=batch_visits,
            epochs=epochs,
            layout=batching.Layout(layout.shards) if training.annealed else layout,
            weights=weights if sizes.gives_risks or training.annealed else None,
            graph=self.edges,
            rounded=training.annealed,
        )
        base = base_rates.estimate(stays, rows, weights[rows], sizes)
        held = (validation_rows, weights[validation_rows])
        return Workbench(
            self.network.build(sizes),
            base,
            stays,
            batches,
            *held,
            epochs,
            decay * training.decay_factor,
            problem.seed,
        )

    def prepare(self, problem: Problem, name: str = "") -> tuple[loop.Course, step.State, BaseRates]:
        """Batches the problem and compiles its programs."""
        bench, training = self.workbench(problem, fastest_kernels(), fastest_layout()), self.training
        network, base, batches, epochs = bench.network, bench.base_rates, bench.training, bench.epochs
        held = [devices.split(batch, keep=True) for batch in bench.validation_batches(jax.device_count())]
        seeds = np.random.SeedSequence(problem.seed).generate_state(2)
        steps_in_all, rate, decay_rate = np.array(
            [epochs * batches.steps_per_epoch, training.learning_rate, bench.weight_decay], np.float32
        )
        constants, schedule = devices.replicate(
            (base, step.Schedule(steps_in_all, rate, decay_rate, seeds[0]))
        )

        def validate(params: Any) -> np.ndarray:
            program = programs.outputs(network, (), True, forward.is_optimised(held[0].position.size))
            losses = devices.in_turn(lambda batch: program(batch, params, constants)[1], held)
            return np.sum(list(losses), (0, 1), float)

        start = (np.array([0, seeds[1]], np.uint32), bench.example(), base)
        # Tracing holds the interpreter's lock and compiling does not, so programs compile side by side.
        with ThreadPoolExecutor() as pool:
            lowered = programs.initialise(network, training.annealed).lower(*start)
            shapes, initialise = devices.like_replicated(lowered.out_info), pool.submit(lowered.compile)
            stepper = Stepper(bench, training.annealed, shapes, constants, schedule, pool)
            state = initialise.result()(*start)
            validate(state.params)

        course = loop.Course(
            name=name,
            epochs=epochs,
            tolerance=_CHANCE_NATS / bench.validation_weights.sum() if training.annealed else 0.0,
            lots=lambda epoch: batches.epoch(problem.seed, epoch),
            step=stepper,
            validate=validate,
            apart=training.annealed,
        )
        return course, state, base

    def forecast(
        self, params: Params, vocabulary: Vocabulary, cohort: Cohort, rows: np.ndarray, times_days: np.ndarray
    ) -> Forecast:
        return self.summarise(
            self.outputs(params, vocabulary, cohort, rows), vocabulary, cohort, rows, times_days
        )

    def summarise(
        self, outputs: Any, vocabulary: Vocabulary, cohort: Cohort, rows: np.ndarray, times_days: np.ndarray
    ) -> Forecast:
        """The forecast that the network's `outputs` for these rows amount to."""
        forecast = Forecast(rows, np.asarray(times_days, float), vocabulary.target_names, outputs.group_probs)
        forecast = forecast._replace(principal_probs=outputs.principal_probs)
        if outputs.hazard is not None:
            wait = waits.summarise(outputs.hazard, times_days, _sizes(vocabulary, cohort).horizon_days)
            return forecast._replace(**wait._asdict())
        if outputs.mean_log_days is not None:
            mean_log_days = np.maximum(outputs.mean_log_days, 0)
            return forecast._replace(mean_log_days=mean_log_days, expected_days=np.expm1(mean_log_days))
        return forecast

    def outputs(
        self,
        params: Params,
        vocabulary: Vocabulary,
        cohort: Cohort,
        rows: np.ndarray,
        internals: Sequence[str] = (),
        visits: EncodedStays | None = None,
        with_groups: bool = True,
    ) -> Any:
        """The network's `Outputs` for `rows`, as NumPy arrays in that order.

        Args:
            params: What `fit` learned.
            vocabulary: The vocabulary that it learned with.
            cohort: The records.
            rows: The stays to forecast from.
            internals: Which of `Outputs.internals` to compute.
            visits: The cohort already encoded, or edited visits to forecast from in its place.
            with_groups: Whether the next visit's groups are wanted. They take most of the time.
        """
        visits = encoding.encode(cohort, vocabulary) if visits is None else visits
        network = self.network.build(_sizes(vocabulary, cohort))
        return forward.forward(network, params, visits, rows, tuple(internals), with_groups)


def _sizes(vocabulary: Vocabulary, cohort: Cohort) -> Sizes:
    horizon_days = float(cohort.rules.horizon_days) if cohort.rules.traits.follows_discharges else None
    return Sizes(
        vocabulary.num_codes,
        len(vocabulary.group_names),
        vocabulary.num_targets,
        horizon_days,
        fastest_kernels(),
    )


def fastest_kernels() -> Kernels:
    """On an accelerator, a loop of unknown length would wait for the host at every step."""
    return Kernels(written_out=True, block_pairs=_CPU_BLOCK_PAIRS if jax.default_backend() == "cpu" else None)


def _scale(training: Training, rows: int, patients: int) -> tuple[int, int, float]:
    """Epochs, visits in a batch and weight decay, for so many training discharges and patients."""
    size = rows / _USUAL_ROWS
    batch_visits = round_up(int(_BATCH_VISITS.at(size)), 2)
    epochs = int(np.clip(round(_STEPS.at(size) * batch_visits / rows), *_EPOCHS))
    if training.batch_patients:
        batch_visits = max(1, rows // math.ceil(patients / training.batch_patients))
    decay = _WEIGHT_DECAY.at(size) if training.weight_decay is None else training.weight_decay
    return training.epochs or epochs, batch_visits, decay
