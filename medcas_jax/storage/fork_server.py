"""Imported by the workers' fork server alone, to end quietly if the parent dies while a worker starts."""

import sys
from types import TracebackType


def _show(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    is_cut_off = isinstance(error, ConnectionError | EOFError) or kind.__name__ == "UnpicklingError"
    if not is_cut_off:
        sys.__excepthook__(kind, error, trace)


sys.excepthook = _show
