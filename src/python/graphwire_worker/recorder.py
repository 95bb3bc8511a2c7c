"""Steps and checkpoints as frames.

A step always travels with what keeps it from running again: its task's writes as a *record*, or,
for the last task of a superstep of the root graph, the checkpoint that holds them.

A checkpoint is held until a task starts from it. By then its next tasks are known; the input's
checkpoint, which only repeats the one after it, has been superseded; and no breakpoint lies just
ahead, which LangGraph would pass without pausing if it went on from there after a crash.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .checkpointer import (
    CONTROL,
    ERROR,
    ERROR_HANDLED,
    INTERRUPT,
    Checkpointer,
    Listener,
    Saved,
    UnstorableError,
    Writes,
    encode_channel,
)
from .codec import Codec
from .document import Document, changes, from_state
from .forms import Json, view
from .link import Frame, Outbox, Receipt
from .served import Served
from .tasks import Origin, origin, short, task_at

_NO_TASK = "00000000-0000-0000-0000-000000000000"
"""What LangGraph files the writes of a `Command` under."""


@dataclass(slots=True)
class Level:
    """Where the root graph, or one call of a subgraph, has got to."""

    superstep: int = 0
    between: bool = True
    """Whether the next task to start begins a superstep."""
    started: dict[str, Origin] = field(default_factory=dict)
    unfinished: set[str] = field(default_factory=set)
    unwritten: set[str] = field(default_factory=set)
    """Tasks that have ended, whose writes are yet to be put."""
    held: Saved | None = None
    last_step: tuple[Frame, Saved, str] | None = None
    """A step that waits for its checkpoint, with the checkpoint that its task started from, and the task."""

    @property
    def finished_supersteps(self) -> int:
        return self.superstep if self.between else self.superstep - 1


class Recorder(Listener):
    """Follows one run. LangGraph calls it from the event loop and from threads."""

    def __init__(self, job: dict[str, Json], served: Served, saver: Checkpointer, outbox: Outbox) -> None:
        self._run, self._thread = job["run_id"], job["thread_id"]
        self._keys, self._audience, self._saver, self._outbox = served.keys, served.audience, saver, outbox
        self._lock = threading.RLock()
        self._writing = threading.Condition(self._lock)
        self.root = Level()
        self._levels = {"": self.root}
        self._tasks: dict[str, tuple[Origin, Level]] = {}
        self._written: set[str] = set()
        self._finished: set[str] = set()
        self._asked: dict[str, list[str]] = {}
        self._questions: dict[str, tuple[str, Json]] = {}
        self._stored: Document = {}
        self.unconfirmed = False
        """Whether a task of the root has been announced since the last call of `before_tasks`."""
        self.refusal: UnstorableError | None = None
        """Why the writes of some task cannot be stored. It fails the run at the next checkpoint or pause."""
        self.answered: set[str] = set()
        """Interrupts whose answers this run has used. After a crash they must not answer the next one."""
        self.ending: Frame | None = None
        """How this run ends, once that is known. It is stored too, for a run that is cut off just then."""
        self.failed: list[tuple[str, BaseException]] = []
        """Nodes and their exceptions, innermost first."""
        self.broken: dict[str, list[str]] = {}
        """By task, the messages that a model began and did not finish."""
        self.commanded = False
        """Whether this run's update and jumps are among the head's records, so that they must not be given again."""
        self.begun = False
        """Whether the head is this run's own, so that it has taken what it starts with."""
        if job["head"] is not None:
            self._restore(job["head"], from_state(job["state"]), job["records"])
        saver.listener = self

    def _restore(self, head: dict[str, Json], document: Document, records: list[Json]) -> None:
        self._stored = document
        self._saver.keep_only(Saved(head, document))
        if head["run"] == self._run:
            self.begun, self.root.superstep, self.ending = True, head["supersteps"], head.get("ending")
        for record in records:
            if "subgraph" in record:
                self._saver.add(Saved(record["subgraph"], document))
                if record["run"] == self._run:
                    self._level(record["subgraph"]["ns"]).superstep = record["supersteps"]
        codec = Codec(self._saver.serde, document)
        for record in records:
            if record["run"] == self._run:
                self.answered.update(record.get("answered", ()))
                self.ending = record.get("ending") or self.ending
                self.commanded |= record.get("task") == _NO_TASK
            if "writes" in record and (saved := self._saver.find(self._thread, *record["at"])):
                task = record["task"]
                saved.writes[task] = [(channel, codec.decode(*value)) for channel, *value in record["writes"]]
                for channel, value in saved.writes[task]:
                    if channel == INTERRUPT:
                        self._asked[task] = [question.id for question in value]
                    elif channel not in CONTROL:
                        self._finished.add(task)

    def origin_at(self, path: str) -> Origin:
        """The task that runs at a `checkpoint_ns`."""
        *ns, last = path.split("|")
        known = self._tasks.get(task_at(last))
        return known[0] if known else origin(last.partition(":")[0], task_at(last), ns)

    def on_retry(self, path: str) -> None:
        """The task at a `checkpoint_ns` starts again, which voids all of its tokens."""
        if (task := task_at(path)) in self._tasks:
            self.broken.pop(task, None)
            self._outbox.send({"retry": self._tasks[task][0]})

    def void_broken(self, task: str) -> None:
        """A task that goes on after a broken reply has tried again, fallen back or done without it."""
        if (void := self.broken.pop(task, None)) and task in self._tasks:
            self._outbox.send({"event": {"type": "retry", **self._tasks[task][0], "attempt": 2, "void": void}})

    def interrupts(self) -> list[Json]:
        """The open questions, in the order in which their tasks started."""
        order = {task: at for at, task in enumerate(self._tasks)}
        return [question for _, question in sorted(self._questions.values(), key=lambda asked: order.get(asked[0], 0))]

    def on_task(self, chunk: tuple[tuple[str, ...], str, Any]) -> None:
        """Takes LangGraph's `tasks` stream: a task is about to start, or has ended."""
        path, _, task = chunk
        ns, task_id = "|".join(path), task["id"]
        with self._lock:
            level = self._level(ns)
            if task_id not in self._tasks:
                self._tasks[task_id] = origin(task["name"], task_id, path), level
            if "input" in task:
                self._start(level, task_id)
            elif self._saver.find(self._thread, ns) is None:
                self._end_unsaved(level, task)
            elif task_id not in self._written:
                level.unwritten.add(task_id)

    def _level(self, ns: str) -> Level:
        return self._levels.get(ns) or self._levels.setdefault(ns, Level())

    def _start(self, level: Level, task: str) -> None:
        if level.between:
            level.superstep, level.between, level.started = level.superstep + 1, False, {}
        level.started[task] = self._tasks[task][0]
        self._written.discard(task)
        if task not in self._finished:
            level.unfinished.add(task)
        if level is self.root:
            self.unconfirmed = True
        else:
            self._release(level)

    def _end_unsaved(self, level: Level, task: dict[str, Any]) -> None:
        """A subgraph compiled with `checkpointer=False` puts no writes, and its steps stand alone."""
        level.unfinished.discard(task["id"])
        level.between = not level.unfinished
        if task["error"] is None and not task["interrupts"]:
            self._outbox.send({"event": self._step(task["id"], list(task["result"].items()), {})})

    def before_tasks(self) -> Receipt:
        """Sends what the root's tasks start from. They may start when the receipt arrives."""
        with self._lock:
            self.unconfirmed = False
            return self._outbox.confirm(self._take_checkpoint(list(self.root.started.values())))

    def finish(self, ending: Frame, next_tasks: Sequence[Origin]) -> None:
        """Sends all that is held, and then how the run ended."""
        with self._lock:
            self.ending = ending
            if self.root.held is not None and self.root.held.source == "input":
                # The graph refused its input, so the thread stays as it was.
                self.root.held = None
            last = self._take_checkpoint(next_tasks)
            for level in self._levels.values():
                self._release_step(level)
                self._release(level)
            self._outbox.send({**last, "ending": ending})

    def settle(self, ns: str) -> None:
        with self._lock:
            level = self._level(ns)
            self._writing.wait_for(lambda: not level.unwritten)

    def checkpointed(self, saved: Saved) -> Receipt | None:
        with self._lock:
            if self.refusal is not None:
                raise self.refusal
            level = self._level(saved.ns)
            # The task of an `@entrypoint` can start before its input's checkpoint is put.
            if saved.source != "input":
                level.between = True
                level.unfinished.clear()
            self._saver.keep_only(saved)
            if level is not self.root:
                self._release_step(level)
                level.held = saved
                return self._outbox.confirm({}) if level.between and level.superstep else None
            for subgraph in self._levels.values():
                if subgraph is not level:
                    self._release_step(subgraph)
            level.held, self._levels = saved, {"": level}
            if level.between:
                for of_superstep in (self._tasks, self._written, self._finished, self._questions, self.answered):
                    of_superstep.clear()
            saved.head.update(run=self._run, supersteps=level.finished_supersteps)
            return None

    def wrote(self, saved: Saved | None, task: str, writes: Writes) -> None:
        channels = dict(writes)
        with self._lock:
            self._mark_written(task)
            source, level = self._tasks.get(task) or (None, self._level(saved.ns if saved else ""))
            node = source["node"] if source else ""
            if ERROR in channels and ERROR_HANDLED not in channels:
                # Nothing is kept of a task that fails, so a question that it had asked stays open.
                self.failed.append((node, channels[ERROR]))
                return
            self.answered.update(self._asked.pop(task, ()))
            for asked in channels.get(INTERRUPT, ()):
                # Every task around the one that asks repeats the question, and the innermost comes first.
                self._questions.setdefault(asked.id, (task, {"id": asked.id, "node": node, "value": view(asked.value)}))
            step = None
            if ERROR not in channels and not CONTROL.issuperset(channels):
                if source is None and level.held is saved:
                    # A task that is never shown, such as the one that takes the input, can run again.
                    return
                level.unfinished.discard(task)
                if source is not None and task not in self._finished:
                    step = self._step(task, writes, saved.document if saved else {})
            if saved is None:
                self._outbox.send({"event": step})
                return
            self._release(level)
            self._release_step(level)
            if step is not None and not level.unfinished:
                level.last_step = step, saved, task
            else:
                self._send_writes(step, saved, task)

    def _mark_written(self, task: str) -> None:
        self._written.add(task)
        if task in self._tasks and task in (unwritten := self._tasks[task][1].unwritten):
            unwritten.remove(task)
            self._writing.notify_all()

    def _step(self, task: str, writes: Writes, document: Document) -> Frame:
        source, level = self._tasks[task]
        self._finished.add(task)
        self.void_broken(task)
        update = self._keys.update(writes, self._audience.shown_keys(source.get("ns", ())), document, self._saver.forms)
        return {"type": "step", **source, "superstep": level.superstep, "update": update}

    def _take_checkpoint(self, next_tasks: Sequence[Origin]) -> Frame:
        """The root's held checkpoint, with the step that waited for it."""
        saved, last_step = self.root.held, self.root.last_step
        if saved is None:
            return {}
        self.root.held = self.root.last_step = None
        document = self._keys.starting | saved.document
        changed, self._stored = changes(self._stored, document), document
        head = {**saved.head, "ending": self.ending} if self.ending else saved.head
        checkpoint = {"changes": changed, "next": next_tasks, "opaque": head}
        return {"event": last_step and last_step[0], "checkpoint": checkpoint}

    def _release(self, level: Level) -> None:
        """Sends the held checkpoints that a record of `level` would refer to."""
        if self.root.held is not None:
            self._outbox.send(self._take_checkpoint([] if self.root.between else list(self.root.started.values())))
        if level.held is not None:
            saved, level.held = level.held, None
            kept = {"subgraph": saved.head, "supersteps": level.finished_supersteps, "ending": self.ending}
            self._send_record(None, f"subgraph {saved.ns}", kept)

    def _release_step(self, level: Level) -> None:
        if level.last_step is not None:
            last_step, level.last_step = level.last_step, None
            self._send_writes(*last_step)

    def _send_writes(self, step: Frame | None, saved: Saved, task: str) -> None:
        codec = Codec(self._saver.serde, saved.document)
        try:
            writes = [(channel, *encode_channel(codec, channel, value)) for channel, value in saved.writes[task]]
        except UnstorableError as error:
            self.refusal = error
            return
        kept = {"at": (saved.ns, saved.id), "task": task, "writes": writes, "answered": [*self.answered]}
        self._send_record(step, short(task), kept)

    def _send_record(self, event: Frame | None, name: str, kept: dict[str, Json]) -> None:
        self._outbox.send({"event": event, "record": {"task": name, "opaque": {"run": self._run, **kept}}})
