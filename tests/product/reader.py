"""Follows examples of the manual in one interpreter, so that they share its imports. Run by test_docs.py.

Each line of its input is a folder, a language and the code, as JSON. It answers with a traceback, or nothing.
"""

import contextlib
import io
import json
import os
import shlex
import subprocess
import sys
import traceback
from importlib import metadata

COMMANDS = metadata.distribution("medcas").entry_points


def follow(language, code):
    if language == "python":
        exec(code, {"__name__": "__main__"})
        return
    for line in code.replace("\\\n", "").splitlines():
        name, *flags = shlex.split(line, comments=True)
        if name in COMMANDS.names:
            assert COMMANDS[name].load()(flags) == 0, line
        else:
            subprocess.run(["bash", "-ec", line], check=True, capture_output=True)


if __name__ == "__main__":
    for request in sys.stdin:
        folder, language, code = json.loads(request)
        os.chdir(folder)
        said, failure = io.StringIO(), ""
        try:
            with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
                follow(language, code)
        except Exception:
            failure = said.getvalue() + traceback.format_exc()
        print(json.dumps(failure), flush=True)
