"""A build's child processes end with it."""

import subprocess
import sys

import pytest
from filelock import FileLock

# The child holds a lock for as long as it lives, and is busy in its second call.
PARENT = """
import sys, time
from wgpack_aot._support.workers import Workers

take = f"import filelock, sys; sys.held = filelock.FileLock({sys.argv[1]!r})"
with Workers(1) as pool:
    pool.submit(exec, take + "; sys.held.acquire()").result()
    busy = pool.submit(exec, sys.argv[2])
    time.sleep(0.2)
    print("busy", flush=True)
    busy.result()
"""
SPIN = "import time\nend = time.time() + 60\nwhile time.time() < end: pass"


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_a_busy_worker_ends_with_its_parent(tmp_path, how):
    lock = FileLock(tmp_path / "lock")
    command = [sys.executable, "-c", PARENT, lock.lock_file, SPIN]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as parent:
        assert parent.stdout.readline() == "busy\n"
        with pytest.raises(TimeoutError):
            lock.acquire(timeout=0)
        getattr(parent, how)()
    with lock.acquire(timeout=20):
        assert lock.is_locked
