"""Other processes that call one function of ours on jobs from a shared queue.

A worker is a fresh Python that takes pickled jobs on its standard input. `multiprocessing` would either fork a process
that may hold torch's threads, or import the user's main module again. A worker that fails just ends, and leaves its
job undone for the parent, who then meets the failure itself.
"""

import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, TypeVar, cast

import kathpy
from kathpy import driver

Job = TypeVar("Job")
Result = TypeVar("Result")


def serve() -> None:
    with suppress(BaseException), driver.compiling():
        while True:
            function, job = pickle.load(sys.stdin.buffer)
            pickle.dump(function(job), sys.stdout.buffer)
            sys.stdout.buffer.flush()


@contextmanager
def helping(count: int, function: Callable[[Job], Result], waiting: deque[tuple[int, Job]],
            done: dict[int, Result]) -> Iterator[None]:
    """Meanwhile `count` workers take numbered jobs from the end of `waiting`. Leaving waits for those under way."""
    def feed(worker: subprocess.Popen[bytes]) -> None:
        requests, answers = cast("IO[bytes]", worker.stdin), cast("IO[bytes]", worker.stdout)
        with suppress(IndexError, EOFError, OSError, pickle.PickleError, RecursionError):
            while True:
                number, job = waiting.pop()
                pickle.dump((function, job), requests)
                requests.flush()
                done[number] = pickle.load(answers)

    home = os.path.dirname(os.path.dirname(kathpy.__file__))
    command = [sys.executable, "-c", f"import sys; sys.path[0] = {home!r}; import {__name__}; {__name__}.serve()"]
    with ExitStack() as stack:
        threads, feeders = stack.enter_context(ThreadPoolExecutor(count)), []
        with suppress(OSError):  # fewer will do
            for _ in range(count):
                worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
                stack.callback(_dismiss, worker)
                feeders.append(threads.submit(feed, worker))
        yield
        for feeder in feeders:
            feeder.result()


def _dismiss(worker: subprocess.Popen[bytes]) -> None:
    worker.kill()
    with suppress(OSError), worker:  # leaving closes its pipes, and waits
        pass
