"""Flag parsing, help, messages and exit codes, shared by every command."""

import logging
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from absl import flags

from medcas_jax.errors import UserError, without_passwords

EXIT_MISTAKE = 2
EXIT_SYSTEM = 1
EXIT_INTERRUPTED = 130


def run(
    doc: str | None,
    define_flags: Callable[[flags.FlagValues], None],
    work: Callable[[flags.FlagValues], None],
    argv: Sequence[str] | None,
) -> int:
    """Runs one command and returns its exit code.

    Args:
        doc: What `--help` prints above the flags.
        define_flags: Defines the command's flags. It must import nothing heavy.
        work: Does the job. SIGTERM reaches it as `KeyboardInterrupt`, like Ctrl-C.
        argv: The arguments without the program's name; `None` for those of the process.
    """
    arguments = list(sys.argv[1:] if argv is None else argv)
    values = flags.FlagValues()
    define_flags(values)
    try:
        if {"--help", "-h"} & set(arguments):
            print(f"{doc}\nFlags:\n{_help(values)}")
            return 0
        _, *stray = values(["command", *arguments])
        if stray:
            raise UserError(f"Unexpected argument {stray[0]!r}. Write flags as --name=value; see --help.")
        _require_homes(values)
        with _messages_to_stderr(), _sigterm_as_interrupt():
            work(values)
    except flags.Error as error:
        return _fail(f"{str(error).rstrip('.')} (see --help)", EXIT_MISTAKE)
    except UserError as error:
        return _fail(str(error), EXIT_MISTAKE)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        remedy = "Check the path, its permissions and the free disk space, then give the command again."
        return _fail(f"{where}{error.strerror or error}. {remedy}", EXIT_SYSTEM)
    except KeyboardInterrupt:
        print("Stopped. Give the same command again to carry on.", file=sys.stderr)
        return EXIT_INTERRUPTED
    return 0


def define_output_flags(values: flags.FlagValues, what: str) -> None:
    """Defines `--out` and `--overwrite` for a command that fills a folder with `what`."""
    flags.DEFINE_string("out", None, f"Folder for {what}. Default: a new one in runs/.", flag_values=values)
    flags.DEFINE_bool("overwrite", False, "Replace an earlier result in --out.", flag_values=values)


def given(values: flags.FlagValues, *names: str) -> dict[str, Any]:
    """Those of these flags that the user gave, as keywords. The API's own defaults then hold for the rest."""
    return {name: values[name].value for name in names if values[name].present}


def _require_homes(values: flags.FlagValues) -> None:
    for name, value in values.flag_values_dict().items():
        try:
            if isinstance(value, str) and value.startswith("~") and name not in ("patient", "why"):
                Path(value).expanduser()
        except RuntimeError as error:
            raise UserError(
                f"--{name} starts with ~, but there is no such home folder. Give the full path."
            ) from error


def _help(values: flags.FlagValues) -> str:
    lines = []
    for name in values:
        flag = values[name]
        default = "" if flag.default in (None, []) or flag.default is False else f" [{flag.default_as_str}]"
        lines.append(f"  --{name}\n" + flags.text_wrap(f"{flag.help}{default}", 100, indent="      "))
    return "\n".join(lines)


def _fail(message: str, code: int) -> int:
    print(f"Error: {without_passwords(message)}", file=sys.stderr)
    return code


@contextmanager
def _messages_to_stderr() -> Iterator[None]:
    """Shows what the library logs, which is silent below warnings when used from Python."""
    handler = logging.StreamHandler(sys.stderr)
    loggers = [logging.getLogger(name) for name in ("medcas_jax", "notes_baseline")]
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
            logger.setLevel(logging.NOTSET)
            logger.propagate = True


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    def interrupt(_number: int, _frame: FrameType | None) -> None:
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
