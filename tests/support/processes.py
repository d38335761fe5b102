import re
import time
from pathlib import Path


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)
    return found


def hanging_worker(log, after=None):
    """The pid of the worker of `misbehaving`, once it has said in its log that it hangs."""
    pattern = rf"hanging in (?!{after}\n)(\d+)"
    found = wait_for(lambda: log.exists() and re.search(pattern, log.read_text()))
    return int(found[1])


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
