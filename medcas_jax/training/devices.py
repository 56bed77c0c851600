"""The devices that share a batch, and compiling for them."""

import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from flax import serialization
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from medcas_jax import runtime
from medcas_jax.errors import UserError
from medcas_jax.storage import threads

_AXIS = "patients"
_FEW_VISITS = 16_000

_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # More of a step stays in the cache.
    # YNNPACK's matrix products are the fastest; its reductions write out what XLA would fuse.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}
# Atomic sums are faster, but then neither a seed nor a resumed training would give the same result twice.
_GPU_OPTIONS: dict[str, Any] = {"xla_gpu_deterministic_ops": True}


@cache
def mesh() -> Mesh:
    """Every device of every process, along one axis."""
    return jax.make_mesh((jax.device_count(),), (_AXIS,), (AxisType.Auto,))


def compile_over_shards(
    function: Callable, *, gather: bool, donate: Sequence[int] = (), optimised: bool = True
) -> Any:
    """Jits `function(shard_of_batch, *shared)` to run on every device.

    Args:
        function: Its first argument is split along the first axis of each array; the others are copied.
        gather: Whether results are joined along their first axis. If not, `function` must make them equal
            on all devices, by `total`.
        donate: Arguments whose memory may be reused.
        optimised: See `jit`.
    """

    if jax.device_count() == 1:
        return jit(function, optimised, donate_argnums=donate)

    def sharded(batch: Any, *shared: Any) -> Any:
        in_specs = (PartitionSpec(_AXIS), *(PartitionSpec() for _ in shared))
        out_specs = PartitionSpec(_AXIS) if gather else PartitionSpec()
        return jax.shard_map(function, mesh=mesh(), in_specs=in_specs, out_specs=out_specs, check_vma=False)(
            batch, *shared
        )

    return jit(sharded, optimised, donate_argnums=donate)


def total(tree: Any) -> Any:
    """Sums over devices, inside a function given to `compile_over_shards`."""
    return tree if jax.device_count() == 1 else jax.lax.psum(tree, _AXIS)


def jit(function: Callable, optimised: bool = True, **options: Any) -> Any:
    """`jax.jit`, with results on every device and the compiler settings that suit these models.

    A CPU's program that is not `optimised` compiles in two thirds of the time, and runs five times slower.
    XLA's levels above 1 take longer to compile, and run these models no faster.
    """
    tuned = {**_CPU_OPTIONS, "xla_backend_optimization_level": int(optimised)}
    tuned = {"cpu": tuned, "gpu": _GPU_OPTIONS}.get(jax.default_backend(), {})
    return jax.jit(function, out_shardings=_sharding(), compiler_options=tuned, **options)


def repays_optimising(visits: float) -> bool:
    """Whether a network's program is then sooner compiled and run on so many visits in all."""
    return visits >= _FEW_VISITS


def in_turn(function: Callable, jobs: Sequence) -> Iterator:
    """`function` of each job, in order, as soon as it is ready. It runs one of these programs on the job.

    XLA keeps about one core busy with such a program, so a lone CPU takes a job on each core. Other devices
    are given each job before the last is awaited, and all in one order, since they may add up their shards.
    """
    if jax.default_backend() == "cpu" and jax.device_count() == 1:
        yield from threads.side_by_side(lambda job: jax.block_until_ready(function(job)), jobs)
        return
    waiting: list = []
    for result in map(function, jobs):
        yield from waiting
        waiting = [result]
    yield from waiting


def split(batch: Any, keep: bool = False) -> Any:
    """Sends each device its shard of a batch that every process has built alike.

    A lone device takes host arrays fastest as arguments, unless they are to `keep` for many calls.
    """
    if jax.device_count() > 1:
        batch = _put(batch, _sharding(_AXIS))
    elif keep:
        batch = jax.device_put(batch)  # With no sharding named, it shares its programs with host arrays.
    # Each transfer in flight to a GPU holds a thread, so thousands must not queue up.
    return jax.block_until_ready(batch) if keep else batch


def like_replicated(shapes: Any) -> Any:
    """Stand-ins, to compile with, for arrays of these shapes on every device."""
    return jax.tree.map(
        lambda like: jax.ShapeDtypeStruct(like.shape, like.dtype, sharding=_sharding()), shapes
    )


def replicate(tree: Any) -> Any:
    """Copies arrays that every process holds alike to every device."""
    return _put(tree, _sharding())


def require_agreement(job: Any) -> None:
    """Refuses, in every process, unless all were given the same JSON `job`."""
    if jax.process_count() > 1:
        digests = multihost_utils.process_allgather(np.uint32(zlib.crc32(json.dumps(job).encode())))
        if len(set(digests.tolist())) > 1:
            raise UserError("The processes were given different data or settings. Give each the same flags.")


def is_first_process() -> bool:
    """Whether this is the one process that writes results."""
    return jax.process_index() == 0


def in_any_process(flag: bool) -> bool:
    """Whether any process says so. All must ask together."""
    return flag if jax.process_count() == 1 else bool(multihost_utils.process_allgather(np.int32(flag)).any())


def from_first_process(function: Callable[[], Any]) -> Any:
    """Calls `function` in process 0 and gives all its result, so that hosts need not share a disk.

    The result is made of dicts, lists, numbers, text and arrays. A `UserError` is raised in every process.
    """
    if jax.process_count() == 1:
        return function()
    packed = b""
    if jax.process_index() == 0:
        try:
            packed = serialization.msgpack_serialize({"result": function()})
        except UserError as error:
            packed = serialization.msgpack_serialize({"error": str(error)})
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(packed))))
    received = multihost_utils.broadcast_one_to_all(np.frombuffer(packed.ljust(size), np.uint8))
    message = serialization.msgpack_restore(received.astype(np.uint8).tobytes())
    if "error" in message:
        raise UserError(message["error"])
    return message["result"]


def _put(tree: Any, sharding: NamedSharding) -> Any:
    runtime.refuse_after_fork()
    if jax.process_count() == 1:
        return jax.device_put(tree, sharding)

    def put(array: Any) -> jax.Array:
        array = np.asarray(array)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(put, tree)


def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(mesh(), PartitionSpec(*axes))
