"""Thread-pool helpers whose results do not depend on the number of threads."""

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor

from fewparts.errors import InputError

# More pending tasks hide uneven task durations, but hold more inputs and results in memory.
_MAX_PENDING_TASKS_PER_THREAD = 4


def resolve_thread_count(threads: int | None) -> int:
    """Return `threads`, or the number of CPUs available to this process if it is None."""
    if threads is None:
        return os.process_cpu_count() or 1
    if threads < 1:
        raise InputError(f"threads must be at least 1, got {threads}; omit it to use all cores")
    return threads


def parallel_map[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int | None,
    executor: Executor | None = None,
    on_exit: Callable[[], None] | None = None,
) -> Generator[Result]:
    """Yield `function(item)` for each of `items`, in input order.

    `items` is consumed lazily, and a result is yielded as soon as it is seen to be ready.
    `Executor.map(buffersize=...)` would instead fill its buffer first, and so delay each frame of a
    live stream by the whole buffer. The pool is created per call, so forking is safe.

    Args:
        function: The task. It runs on the calling thread if there is one thread or one item.
        items: The task's arguments.
        threads: The number of worker threads, or None for all cores.
        executor: An executor to use in place of a new thread pool. It is shut down at the end.
        on_exit: Called before the pool shuts down, to signal running tasks to stop early.
    """
    thread_count = resolve_thread_count(threads)
    items = iter(items)
    first_items = list(itertools.islice(items, 2 if thread_count > 1 else 0))
    items = itertools.chain(first_items, items)
    if len(first_items) < 2 and executor is None:
        yield from map(function, items)
        return
    pool = executor or ThreadPoolExecutor(thread_count, "fewparts")
    max_pending = _MAX_PENDING_TASKS_PER_THREAD * thread_count
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (len(pending) > max_pending or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        if on_exit:
            on_exit()
        for future in pending:
            future.cancel()
        pool.shutdown(wait=executor is None)


@contextlib.contextmanager
def create_worker_pool[Item](
    thread_count: int,
) -> Iterator[Callable[[Callable[[Item], object], Sequence[Item]], None]]:
    """Yield `run_tasks(function, items)`, which calls `function` on all items and then returns.

    The calling thread is one of the `thread_count` workers. The others persist for the whole block,
    so the overhead of a call is microseconds, which suits many short tasks.
    """
    with ThreadPoolExecutor(max(thread_count - 1, 1), "fewparts") as pool:

        def run_tasks(function: Callable[[Item], object], items: Sequence[Item]) -> None:
            queue = iter(items)  # next() on a list iterator is atomic, so it needs no lock.

            def drain_queue() -> None:
                for item in queue:
                    function(item)

            futures = [pool.submit(drain_queue) for _ in range(min(thread_count, len(items)) - 1)]
            drain_queue()
            for future in futures:
                future.result()

        yield run_tasks
