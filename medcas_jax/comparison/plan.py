"""What a comparison fits: its models, the points of its sweeps, and how often each is trained."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from medcas_jax.comparison import tuning
from medcas_jax.comparison.findings import MAIN, is_ablation
from medcas_jax.errors import UserError
from medcas_jax.methods import registry
from medcas_jax.methods.contract import Method, configure

SWEEPS: dict[str, tuple[float, ...]] = {
    "alpha": (0.001, 0.01, 0.1, 1.0, 10.0),
    "beta": (0.01, 0.1, 1.0, 10.0, 100.0, 1000.0),
    "marker_dim": (16, 64, 256, 1024),
    "time_dim": (8, 32, 128, 1024),
}
_CODE_MODELS = ("med2vec", "doctor-ai", "retain", "dipole", "t-lstm", "medgraph", "frequent", "repeat")
_TIME_MODELS = ("poisson", "hawkes", "doctor-ai", "constant", "lace")
_COUNT_MODELS = ("counts-logistic", "counts-xgboost")


class Entry(NamedTuple):
    """One thing to train and score.

    Attributes:
        name: A model's name, or one like `alpha=0.1`.
        method: Its settings before tuning.
        sweep: For a point of a sweep, the setting and its value. It takes MEDCAS's tuning as its own.
    """

    name: str
    method: Method
    sweep: tuple[str, float] | None = None

    @property
    def needs_main(self) -> bool:
        """Whether MEDCAS must be trained first, for its tuning or for its embeddings."""
        return self.sweep is not None or getattr(self.method, "embedder", None) is not None


@dataclasses.dataclass(frozen=True)
class Plan:
    """A comparison.

    Attributes:
        models: The names that get a row of results.
        entries: Everything to train: those, the sweeps' points, and MEDCAS if any of them needs it.
        trials: How many settings each method tries.
        seeds: One for each training of the chosen setting. The first also tunes.
    """

    models: tuple[str, ...]
    entries: tuple[Entry, ...]
    trials: int
    seeds: tuple[int, ...]

    def describe(self) -> dict[str, Any]:
        """Everything that decides the results, other than the data, as JSON values."""
        settings = {entry.name: dataclasses.asdict(entry.method) for entry in self.entries}
        return {"models": self.models, "settings": settings, "trials": self.trials, "seeds": self.seeds}


def make_plan(
    protocol: str,
    models: Sequence[str] = (),
    studies: Sequence[str] = (),
    training: Mapping[str, Any] | None = None,
    trials: int = tuning.DEFAULT_TRIALS,
    seeds: Sequence[int] = (0,),
) -> Plan:
    """Plans the named `models` and `studies` together; with neither, the baselines and the ablations.

    Raises:
        UserError: If a name is unknown, or there are too many trials.
    """
    if trials > tuning.MAX_TRIALS:
        raise UserError(f"--trials is {trials}, and the grid has {tuning.MAX_TRIALS} settings. Give fewer.")
    known = _studies()
    if unknown := [study for study in studies if study not in known]:
        raise UserError(f"There is no study {unknown[0]!r}. Choose from: {', '.join(known)}.")
    studies = studies or (() if models else ("baselines", "ablations"))
    parts = [part for study in studies for part in (MAIN, *known[study])]
    names = tuple(dict.fromkeys([*(part for part in parts if part not in SWEEPS), *models]))

    def method(name: str) -> Any:
        return registry.with_training(registry.get_method(name, protocol), training or {})

    entries, main = [Entry(name, method(name)) for name in names], method(MAIN)
    for setting in (setting for setting in SWEEPS if setting in parts):
        entries += [
            Entry(f"{setting}={value:g}", configure(main, {"network": {setting: value}}), (setting, value))
            for value in SWEEPS[setting]
            if value != getattr(main.network, setting)
        ]
    if MAIN not in names and any(entry.needs_main for entry in entries):
        entries.append(Entry(MAIN, main))
    return Plan(names, tuple(entries), trials, tuple(seeds))


def _studies() -> dict[str, Sequence[str]]:
    """The models and sweeps that each study sets beside MEDCAS."""
    names = list(registry.METHODS)
    return {
        "baselines": [name for name in names if not is_ablation(name)],
        "codes": [*_CODE_MODELS, *_COUNT_MODELS],
        "time": [*_TIME_MODELS, *(name for name in names if ":" in name), *_COUNT_MODELS],
        "ablations": [name for name in names if is_ablation(name)],
        "cold_start": [*_CODE_MODELS, *_TIME_MODELS],
        "sweeps": list(SWEEPS),
        **{setting: [setting] for setting in SWEEPS},
        "all": [*names, *SWEEPS],
    }
