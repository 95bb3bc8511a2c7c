"""Many jobs at once, on one event loop."""

import asyncio
import gc
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from pydantic_core import from_json, to_json

from .failure import failed
from .link import Frame, Link, Outbox
from .loop import Loop
from .patches import patch_langgraph
from .project import Project, find
from .run import Run
from .served import Served


class Worker:
    """A thread reads the link, so a run hears from the server even while a node blocks the event loop."""

    def __init__(self, link: Link, project: Project) -> None:
        patch_langgraph()
        self._link, self._threads = link, project["threads"]
        # Modules are imported before the event loop runs, since some call `asyncio.run` as they load.
        self._graphs = {source["name"]: Served(source["name"], find(source)) for source in project["graphs"]}
        self._outboxes: dict[int, Outbox] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}

    async def prepare(self) -> None:
        for served in self._graphs.values():
            await served.prepare()

    def serve(self, loop: Loop) -> None:
        """Runs jobs until the server goes away."""
        loop.set_default_executor(ThreadPoolExecutor(self._threads))
        # What is loaded by now stays for good, and a run makes many objects that live only as long as it does.
        gc.freeze()
        gc.set_threshold(20_000)
        self._send(0, {"ready": [served.info for served in self._graphs.values()]})
        threading.Thread(target=self._read, args=(loop,), daemon=True).start()
        while True:
            try:
                loop.run_forever()
            except SystemExit:
                # A node called `sys.exit`. Its task holds the exception, so its run fails and the others go on.
                continue

    def _read(self, loop: Loop) -> None:
        try:
            for batch in self._link.batches():
                loop.call_in_wave([call for line in batch for call in self._take(*line)])
        finally:
            os._exit(0)

    def _take(self, job: int, text: bytes) -> list[Callable[[], object]]:
        """Does what cannot wait for the event loop, and returns the rest."""
        if text.startswith(b"{"):
            self._outboxes[job] = Outbox(partial(self._send, job))
            return [partial(self._start, job, text)]
        if (outbox := self._outboxes.get(job)) is None:
            return [partial(self._cancel, job)] if text == b"cancel" else []
        if text == b"stored":
            outbox.confirmed()
            return [outbox.wake]
        outbox.close()
        return [partial(self._cancel, job), outbox.wake]

    def _start(self, job: int, order: bytes) -> None:
        self._tasks[job] = asyncio.create_task(self._work(order, self._outboxes[job]))
        self._tasks[job].add_done_callback(partial(self._forget, job))

    def _cancel(self, job: int) -> None:
        if task := self._tasks.get(job):
            task.cancel()
            task.add_done_callback(lambda _: self._link.send(job, b"stopped"))
        else:
            self._link.send(job, b"stopped")

    def _forget(self, job: int, _: object) -> None:
        del self._tasks[job]
        self._outboxes.pop(job).close()

    async def _work(self, order: bytes, outbox: Outbox) -> None:
        try:
            job = from_json(order)
            await Run(self._graphs[job["graph"]], job, outbox).to_end()
        except Exception as error:
            outbox.send({"ending": failed(error, (), 0, hides_keys=True)})

    def _send(self, job: int, frame: Frame) -> None:
        can_wait = "checkpoint" in frame and threading.current_thread() is threading.main_thread()
        (self._link.send_soon if can_wait else self._link.send)(job, to_json(frame))
