"""The socket to the server: a line of JSON for each frame. `protocol.rs` defines the frames."""

import asyncio
import fcntl
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Frame = dict[str, Any]

LONGEST_HOLD = 0.03
"""Seconds that a checkpoint, or the word that it is stored, may wait for others while the event loop is busy."""
_FULL_BATCH = 16
"""Enough checkpoints to be worth a commit, which then goes on while the worker turns to other jobs."""


class RunStoppedError(Exception):
    """The server no longer wants this run. Ends work in threads, which cannot be cancelled."""


class Link:
    """The worker's end of the socket, taken off the standard streams so that `print` is harmless."""

    def __init__(self) -> None:
        self._socket = socket.socket(fileno=os.dup(0))
        self._sending = threading.Lock()
        self._unsent = bytearray()
        self._held, self._due = 0, 0.0
        # Nothing is ever written to standard output's socket. When the server's end closes, Linux
        # sends SIGIO, which ends this process even if some extension never releases the GIL.
        lifeline = os.dup(1)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def send(self, job: int, frame: bytes) -> None:
        """Sends at once from any thread, so that a node that blocks the event loop holds nothing back."""
        with self._sending:
            self._unsent += b"%d %b\n" % (job, frame)
        self._flush()

    def send_soon(self, job: int, frame: bytes) -> None:
        """Sends in a batch, so that the jobs of a busy worker share a commit. An idle one holds nothing."""
        with self._sending:
            if not self._unsent:
                self._held, self._due = 0, time.monotonic() + LONGEST_HOLD
            self._held += 1
            self._unsent += b"%d %b\n" % (job, frame)

    def between_turns(self, has_settled: bool) -> None:
        if self._unsent and (has_settled or self._held >= _FULL_BATCH or time.monotonic() > self._due):
            self._flush()

    def _flush(self) -> None:
        with self._sending:
            if self._unsent:
                self._socket.sendall(self._unsent)
                self._unsent.clear()

    def batches(self) -> Iterator[list[tuple[int, bytes]]]:
        """The job and the text of each line from the server, in the groups that they arrive in."""
        unfinished: list[bytes] = []
        while received := self._socket.recv(1 << 16):
            unfinished.append(received)
            if b"\n" in received:
                *lines, rest = b"".join(unfinished).split(b"\n")
                unfinished = [rest]
                yield [(int(job), text) for job, _, text in (line.partition(b" ") for line in lines)]


class Outbox:
    """One job's frames on their way to the store."""

    def __init__(self, send: Callable[[Frame], None]) -> None:
        self._send = send
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._asked = self._confirmed = 0
        self._sleepers: list[asyncio.Future[None]] = []
        self.closed = False

    def send(self, frame: Frame) -> None:
        if not self.closed:
            self._send(frame)

    def confirm(self, frame: Frame) -> "Receipt":
        """Sends `frame`. The receipt arrives once it, and all before it, is stored."""
        with self._lock:
            self.send({**frame, "confirm": True})
            self._asked += 1
            return Receipt(self, self._asked)

    def confirmed(self) -> None:
        """Takes the server's answer to the oldest `confirm`."""
        with self._lock:
            self._confirmed += 1
            self._changed.notify_all()

    def close(self) -> None:
        with self._lock:
            self.closed = True
            self._changed.notify_all()

    def wake(self) -> None:
        """Tells the event loop, on which it must be called, what `confirmed` and `close` told the threads."""
        sleepers, self._sleepers = self._sleepers, []
        for sleeper in sleepers:
            if not sleeper.done():
                sleeper.set_result(None)

    def has_confirmed(self, count: int) -> bool:
        if self.closed:
            raise RunStoppedError
        return self._confirmed >= count

    def block_until(self, count: int) -> None:
        with self._lock:
            self._changed.wait_for(lambda: self.has_confirmed(count))

    async def sleep_until(self, count: int) -> None:
        if threading.current_thread() is not threading.main_thread():
            # A node has started an event loop of its own, which `wake` does not reach.
            await asyncio.to_thread(self.block_until, count)
        while not self.has_confirmed(count):
            self._sleepers.append(asyncio.get_running_loop().create_future())
            await self._sleepers[-1]


@dataclass(slots=True)
class Receipt:
    """The server's word that a frame is stored."""

    outbox: Outbox
    number: int

    def wait(self) -> None:
        self.outbox.block_until(self.number)

    async def arrival(self) -> None:
        await self.outbox.sleep_until(self.number)
