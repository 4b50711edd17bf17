"""The threads of one fit or prediction."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, ClassVar, Self, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Batch:
    def __init__(self, function: Callable[[Any], Any], items: list[Any]) -> None:
        self.function, self.items = function, items
        self.results: list[Any] = [None] * len(items)
        self.started = self.finished = 0
        self.error: BaseException | None = None


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class Workers:
    """A pool whose `map` may be nested: a thread that waits for one takes work from any.

    That is what lets the SMO and a kernel pass share the cores, with whichever ends first helping
    the other. `check` is called before each item, and raises to abandon the work.
    """

    _open: ClassVar[int] = 0
    _at_work: ClassVar[set["Workers"]] = set()  # pools that are within a `map` on several threads
    _shared: ClassVar[threading.Lock] = threading.Lock()
    _blas_limit: ClassVar[Any] = None

    def __init__(self, threads: int = 1, check: Callable[[], None] = lambda: None) -> None:
        self.threads, self.check = threads, check
        self._batches: list[_Batch] = []
        self._changed = threading.Condition()
        self._helpers: list[threading.Thread] = []
        self._closing = False
        self._maps_running = 0
        self.profile: defaultdict[str, float] = defaultdict(float)

    def __enter__(self) -> Self:
        with Workers._shared:
            if Workers._open == 0:  # Our threads each call BLAS, which must not start its own.
                Workers._blas_limit = _blas().limit(limits=1)
            Workers._open += 1
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        for helper in self._helpers:
            helper.join()
        with Workers._shared:
            Workers._open -= 1
            if Workers._open == 0:
                Workers._blas_limit.restore_original_limits()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        batch = _Batch(function, list(items))
        if self.threads == 1 or len(batch.items) <= 1:
            return [self._checked(function, item) for item in batch.items]
        with self._changed, self._counted_as_at_work():
            while len(self._helpers) < self.threads - 1:
                rank = len(self._helpers) + 1
                self._helpers.append(threading.Thread(target=self._help, args=(rank,), daemon=True))
                self._helpers[-1].start()
            self._batches.append(batch)
            self._changed.notify_all()
            while batch.finished < len(batch.items):
                if batch.started < len(batch.items):
                    self._run_next(batch)
                elif self._batches:
                    self._run_next(self._batches[-1])
                else:
                    self._changed.wait()
        if batch.error is not None:
            raise batch.error
        return batch.results

    def map_reduce(
        self,
        function: Callable[[Item], Result],
        blocks: Iterable[Item],
        add: Callable[[Result, Result], Result],
    ) -> Result:
        """Add up the results in the order of `blocks`, so that the sum does not depend on timing.

        A result is held only until those before it have arrived.
        """
        arrived: dict[int, Result] = {}
        total: Any = None
        added, lock = 0, threading.Lock()

        def one(numbered: tuple[int, Item]) -> None:
            nonlocal total, added
            arrived[numbered[0]] = function(numbered[1])
            with lock:
                while added in arrived:
                    total = add(total, arrived.pop(added)) if added else arrived.pop(added)
                    added += 1

        self.map(one, enumerate(blocks))
        return total

    @contextmanager
    def timing(self, name: str, pairs: int = 0) -> Iterator[None]:
        """Add this thread's processor time, and the pairs of rows it covers, to `profile`."""
        started = time.thread_time()
        yield
        with self._changed:
            self.profile[name] += time.thread_time() - started
            if pairs:
                self.profile["pass_pairs" if name == "pass" else "column_pairs"] += pairs

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Within the block, `check` abandons no work."""
        check, self.check = self.check, lambda: None
        try:
            yield
        finally:
            self.check = check

    def alone(self) -> "Workers":
        """A pool of only the calling thread, for work that is already one item of a `map`."""
        one = Workers(1, self.check)
        one.profile, one._changed = self.profile, self._changed
        return one

    def _checked(self, function: Callable[[Item], Result], item: Item) -> Result:
        self.check()
        return function(item)

    @contextmanager
    def _counted_as_at_work(self) -> Iterator[None]:
        """Count this pool in `_at_work` during the block. The caller holds the lock."""
        self._maps_running += 1
        Workers._at_work.add(self)
        try:
            yield
        finally:
            self._maps_running -= 1
            if not self._maps_running:
                Workers._at_work.discard(self)

    def _help(self, rank: int) -> None:
        with self._changed:
            while not self._closing:
                # Pools that work at once divide the cores. One that is open but idle takes none.
                pools = len(Workers._at_work)
                crowded = pools > 1 and (rank + 1) * pools > (os.cpu_count() or 1)
                if self._batches and not crowded:
                    self._run_next(self._batches[-1])
                else:
                    self._changed.wait()

    def _run_next(self, batch: _Batch) -> None:
        """Run a batch's next item. The caller holds the lock, which is released meanwhile."""
        position = batch.started
        batch.started += 1
        if batch.started == len(batch.items):
            self._batches.remove(batch)
        self._changed.release()
        try:
            if batch.error is None:
                batch.results[position] = self._checked(batch.function, batch.items[position])
        except BaseException as error:
            batch.error = batch.error or error
        finally:
            self._changed.acquire()
        batch.finished += 1
        if batch.finished == len(batch.items):
            self._changed.notify_all()
