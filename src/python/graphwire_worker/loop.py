"""The event loop, which takes jobs through their steps in waves.

While it is busy, the jobs that can go on wait, and then begin together. They so run the same code one after another,
which the CPU's caches reward, and their checkpoints share a commit. An idle loop makes nothing wait.
"""

import asyncio
import selectors
import time
from collections import deque
from collections.abc import Callable, Iterable

from .link import LONGEST_HOLD, Link

_MOST_TURNS = 64
"""More than a wave's step takes. A loop that stays busy for longer is being polled, and holding gains nothing."""


class Loop(asyncio.SelectorEventLoop):
    def __init__(self, link: Link) -> None:
        super().__init__(_Selector(self._between_turns))
        self._link = link
        self._next_wave: deque[Callable[[], object]] = deque()
        self._due = 0.0
        self._idle = False
        self._busy_turns = 0

    def call_in_wave(self, calls: Iterable[Callable[[], object]]) -> None:
        """From any thread. The calls are made in order."""
        if not self._next_wave:
            self._due = time.monotonic() + LONGEST_HOLD
        # This adds and then looks, and the loop marks itself idle and then looks, so one of them sees the other.
        self._next_wave.extend(calls)
        if self._idle:
            self.call_soon_threadsafe(self._begin_wave)

    def _between_turns(self, timeout: float | None) -> float | None:
        self._idle = timeout != 0
        self._busy_turns = 0 if self._idle else self._busy_turns + 1
        has_settled = self._busy_turns % _MOST_TURNS == 0
        self._link.between_turns(has_settled)
        if not self._next_wave or not (has_settled or time.monotonic() > self._due):
            return timeout
        self._idle = False
        self.call_soon(self._begin_wave)
        return 0

    def _begin_wave(self) -> None:
        self._idle = False
        for _ in range(len(self._next_wave)):
            self._next_wave.popleft()()


class _Selector(selectors.DefaultSelector):
    """asyncio has no other hook between the turns of a loop. This one may shorten the wait."""

    def __init__(self, hook: Callable[[float | None], float | None]) -> None:
        super().__init__()
        self._hook = hook

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        return super().select(self._hook(timeout))
