"""The two conditions of the standard trial: one core, quiet or beside a bursty load."""

import multiprocessing
import os
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager

CONDITIONS = ("quiet", "bursty")


def bursts(parent: int) -> None:
    """Alternates busy and idle spells, each uniform in 20-300 ms."""
    spells = random.Random(0)
    while os.getppid() == parent:
        end = time.monotonic() + spells.uniform(0.02, 0.3)
        while time.monotonic() < end:
            pass
        time.sleep(spells.uniform(0.02, 0.3))


@contextmanager
def condition(name: str, core: int | None = None) -> Iterator[None]:
    """Pins this process, and all that it starts, to one core; by default the last."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores) if core is None else core})
    load = multiprocessing.get_context("spawn").Process(target=bursts, args=(os.getpid(),))
    if name == "bursty":
        load.start()
    try:
        yield
    finally:
        if load.is_alive():
            load.kill()
            load.join()
        os.sched_setaffinity(0, cores)
