"""The flags that spread work over devices and hosts, and starting JAX for a command."""

from absl import flags

from medcas_jax import runtime
from medcas_jax.errors import UserError


def define_device_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_integer(
        "cpu_devices",
        None,
        "Run on the CPU, as this many devices. Default: every GPU or TPU, or else one CPU device.",
        lower_bound=1,
        upper_bound=256,
        flag_values=values,
    )
    flags.DEFINE_string("coordinator", None, "For several hosts: process 0's HOST:PORT.", flag_values=values)
    flags.DEFINE_integer("num_processes", None, "How many processes take part.", 1, flag_values=values)
    flags.DEFINE_integer(
        "process_id", None, "This one's number, from 0. Only 0 writes.", 0, flag_values=values
    )


def start_jax(values: flags.FlagValues) -> None:
    """Sets the process up for speed, and joins any others."""
    together = [values.coordinator, values.num_processes, values.process_id]
    if None in together and together != [None] * 3:
        raise UserError("Give --coordinator, --num_processes and --process_id together, or none of them.")
    if values.coordinator and (values.process_id >= values.num_processes or ":" not in values.coordinator):
        raise UserError("--process_id must be less than --num_processes, and --coordinator a HOST:PORT.")
    runtime.keep_freed_memory()
    import jax

    runtime.cache_compilations()
    if values.cpu_devices:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", values.cpu_devices)
    if values.coordinator:
        # Nothing is detected, so no cloud metadata service is asked, and only the named address listens.
        jax.distributed.initialize(
            coordinator_address=values.coordinator,
            coordinator_bind_address=values.coordinator,
            num_processes=values.num_processes,
            process_id=values.process_id,
            cluster_detection_method="deactivate",
        )
