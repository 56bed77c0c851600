import subprocess
import sys

import pytest

START = """
import os, socket, time
from multiprocessing import forkserver, popen_forkserver
from medcas_jax.storage import workers

def in_the_greeting():
    workers.start_server([])
    client = socket.socket(socket.AF_UNIX)
    client.connect(forkserver._forkserver._forkserver_address)
    client.recv(1, socket.MSG_PEEK)

def in_the_job(sent):
    class Dying:
        def __init__(self, descriptor, *_, **__):
            self.descriptor = descriptor
        def __enter__(self):
            return self
        def __exit__(self, *_):
            pass
        def write(self, data):
            os.write(self.descriptor, data[:sent])
            time.sleep(0.2)
            os._exit(0)
    popen_forkserver.open = Dying
    list(workers.run_jobs([workers.Job(name, os.getpid) for name in "ab"], 2))
    raise AssertionError("It did not die.")
"""


@pytest.mark.parametrize("moment", ["in_the_greeting()", "in_the_job(0)", "in_the_job(40)"])
def test_a_parent_that_dies_while_a_worker_starts_leaves_no_traceback(moment):
    done = subprocess.run([sys.executable, "-c", START + moment], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
