"""LangGraph's checkpointer interface, over checkpoints in the form that the server stores.

Each run has its own, filled from the thread's head, so reading costs no round trip. A listener
takes what is put, and says when LangGraph must wait for the store.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from .codec import Codec
from .document import Document, revise
from .forms import Forms, Json
from .link import Receipt

ERROR, ERROR_HANDLED, INTERRUPT, RESUME = "__error__", "__error_source_node__", "__interrupt__", "__resume__"
CONTROL = frozenset((ERROR, ERROR_HANDLED, INTERRUPT, RESUME))
"""Writes that do not mean that their task has finished."""

_ROUTING = ("branch:", "join:", "__pregel", "__start__")

Writes = Sequence[tuple[str, Any]]


class UnstorableError(Exception):
    """A value is of a type that no checkpoint can hold."""

    def __init__(self, channel: str, cause: Exception) -> None:
        why = "it is nested too deeply" if isinstance(cause, RecursionError) else str(cause).rstrip(".")
        what = "The value given to interrupt()" if channel == INTERRUPT else f"The value of `{channel}`"
        super().__init__(f"{what} cannot be stored: {why}. Use plain data, a dataclass or a Pydantic model.")


@dataclass(slots=True)
class Saved:
    """One checkpoint of a graph or subgraph."""

    head: dict[str, Json]
    """All but the document: `thread`, `ns`, `parent`, `checkpoint`, `metadata`, the document's
    key for each channel that is in it (`keys`), the other channels' `values`, and the heads of
    `subgraphs` that remember their state between runs."""
    document: Document
    writes: dict[str, Writes] = field(default_factory=dict)
    """By task, as they were put. Most are never encoded, because the next checkpoint is stored in their place."""
    id: str = field(init=False)
    ns: str = field(init=False)
    source: str | None = field(init=False)
    """What made it: `input`, `loop`, `update` or `fork`."""

    def __post_init__(self) -> None:
        head = self.head
        self.id, self.ns, self.source = head["checkpoint"]["id"], head["ns"], head["metadata"][0].get("source")


class Listener:
    """Hears what a checkpointer is given."""

    def settle(self, ns: str) -> None:
        """Blocks until the writes of the finished tasks in `ns` have been put."""

    def checkpointed(self, saved: Saved) -> Receipt | None:
        """Takes a checkpoint. LangGraph waits for the receipt before it goes on."""
        return None

    def wrote(self, saved: Saved | None, task: str, writes: Writes) -> None:
        """Takes a task's writes, which `saved` now holds too."""


def remembers(ns: str) -> bool:
    """Whether `ns` is a subgraph compiled with `checkpointer=True`, whose path names no task."""
    return bool(ns) and ":" not in ns


class Checkpointer(BaseCheckpointSaver[int]):
    """Holds checkpoints by thread and namespace, oldest first."""

    def __init__(self, serde: SerializerProtocol | None = None) -> None:
        # The base class would spend longer on checking `serde` than a step takes to record.
        self.serde = serde or self.serde
        self.listener = Listener()
        self.forms = Forms(self.serde)
        self.saved: dict[tuple[str, str], dict[str, Saved]] = {}

    def add(self, saved: Saved) -> None:
        """Makes `saved` the latest of its namespace."""
        self.saved.setdefault((saved.head["thread"], saved.ns), {})[saved.id] = saved

    def find(self, thread: str, ns: str, checkpoint: str | None = None) -> Saved | None:
        line = self.saved.get((thread, ns), {})
        return line.get(checkpoint) if checkpoint else next(reversed(line.values()), None)

    def keep_only(self, saved: Saved) -> None:
        """Forgets what `saved` supersedes: its namespace's past and, for the root, all else."""
        place, line = (saved.head["thread"], saved.ns), {saved.id: saved}
        if saved.ns:
            self.saved[place] = line
            return
        self.saved = {place: line}
        for head in saved.head["subgraphs"]:
            self.add(Saved(head, saved.document))

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        saved = self.find(*_address(config))
        if saved is not None and saved.ns and saved.head["keys"]:
            # This is what the subgraph remembers from an earlier superstep, so there is nothing to
            # resume: it must take its input, even if its parent is resuming.
            config["configurable"].pop("__pregel_resuming", None)
        return self._open(saved) if saved else None

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        # In a graph that runs in threads, a checkpoint can overtake the writes that made it.
        self.listener.settle(_address(config)[1])
        saved = self._save(config, checkpoint, metadata, new_versions)
        if stored := self.listener.checkpointed(saved):
            stored.wait()
        return _config(saved, saved.id)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        saved = self._save(config, checkpoint, metadata, new_versions)
        if stored := self.listener.checkpointed(saved):
            await stored.arrival()
        return _config(saved, saved.id)

    def put_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = "") -> None:
        saved = self.find(*_address(config))
        if saved is not None:
            saved.writes[task_id] = writes
        self.listener.wrote(saved, task_id, writes)

    def delete_thread(self, thread_id: str) -> None:
        for place in [place for place in tuple(self.saved) if place[0] == thread_id]:
            del self.saved[place]

    def _save(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata, changed: ChannelVersions
    ) -> Saved:
        thread, ns, parent_id = _address(config)
        before = self.find(thread, "", None if ns else parent_id)
        old = before.document if before else {}
        head: dict[str, Json] = {"thread": thread, "ns": ns, "parent": parent_id, "keys": {}}
        head["checkpoint"] = dict(checkpoint)
        values = head["checkpoint"].pop("channel_values")
        document = old
        if not ns:
            document = {}
            values = self._file(values, "", head, old, document, changed)
            head["subgraphs"] = self._fold_subgraphs(thread, old, document) if len(self.saved) > 1 else []
        codec = Codec(self.serde, document)
        head["values"] = {channel: encode_channel(codec, channel, value) for channel, value in values.items()}
        head["metadata"] = codec.encode(dict(metadata))
        saved = Saved(head, document)
        self.add(saved)
        return saved

    def _file(
        self,
        values: dict[str, Any],
        prefix: str,
        head: dict[str, Json],
        old: Document,
        document: Document,
        changed: ChannelVersions | dict[str, Any],
    ) -> dict[str, Any]:
        """Puts the state's channels in `document`, and returns the ones that only route."""
        routing = {}
        for channel, value in values.items():
            if channel.startswith(_ROUTING):
                routing[channel] = value
                continue
            key = head["keys"][channel] = prefix + channel
            if key in old and channel not in changed:
                document[key] = old[key]
                continue
            try:
                document[key] = revise(old.get(key), _unwrap(value), self.forms)
            except (TypeError, ValueError, RecursionError) as error:
                raise UnstorableError(channel, error) from None
        return routing

    def _fold_subgraphs(self, thread: str, old: Document, document: Document) -> list[dict[str, Json]]:
        latest = (self.find(thread, ns) for owner, ns in tuple(self.saved) if owner == thread and remembers(ns))
        return [self._fold(saved, old, document) for saved in latest if saved]

    def _fold(self, saved: Saved, old: Document, document: Document) -> dict[str, Json]:
        """Moves a subgraph's state into the root's document, where it is stored as changes too."""
        if saved.head["keys"]:
            document.update({key: saved.document[key] for key in saved.head["keys"].values()})
            return saved.head
        head, values = {**saved.head, "keys": {}}, self._values(saved)
        routing = self._file(values, f"__subgraph__:{saved.ns}:", head, old, document, values)
        head["values"] = {channel: self.forms.encode(value) for channel, value in routing.items()}
        return head

    def _values(self, saved: Saved) -> dict[str, Any]:
        codec = Codec(self.serde, saved.document)
        values = {channel: saved.document[key].decode(self.forms) for channel, key in saved.head["keys"].items()}
        return values | {channel: codec.decode(*value) for channel, value in saved.head["values"].items()}

    def _open(self, saved: Saved) -> CheckpointTuple:
        codec, head = Codec(self.serde, saved.document), saved.head
        checkpoint = {**head["checkpoint"], "channel_values": self._values(saved)}
        checkpoint["channel_versions"] = dict(checkpoint["channel_versions"])
        checkpoint["versions_seen"] = {node: dict(seen) for node, seen in checkpoint["versions_seen"].items()}
        return CheckpointTuple(
            _config(saved, saved.id),
            cast(Checkpoint, checkpoint),
            codec.decode(*head["metadata"]),
            _config(saved, head["parent"]) if head["parent"] else None,
            [(task, *write) for task, writes in tuple(saved.writes.items()) for write in writes],
        )

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.get_tuple(config)

    async def aput_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = "") -> None:
        self.put_writes(config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        self.delete_thread(thread_id)

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        for found in self.list(config, **options):
            yield found

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        wanted = config["configurable"] if config else {}
        candidates = [
            saved
            for (thread, ns), line in tuple(self.saved.items())
            if str(wanted.get("thread_id", thread)) == thread and wanted.get("checkpoint_ns", ns) == ns
            for saved in tuple(line.values())
            if wanted.get("checkpoint_id") in (None, saved.id)
            and (before is None or saved.id < before["configurable"]["checkpoint_id"])
            and (filter or {}).items() <= saved.head["metadata"][0].items()
        ]
        return map(self._open, sorted(candidates, key=lambda saved: saved.id, reverse=True)[:limit])


def _address(config: RunnableConfig) -> tuple[str, str, str | None]:
    place = config["configurable"]
    return str(place["thread_id"]), place.get("checkpoint_ns", ""), place.get("checkpoint_id")


def _config(saved: Saved, checkpoint: str) -> RunnableConfig:
    return {"configurable": {"thread_id": saved.head["thread"], "checkpoint_ns": saved.ns, "checkpoint_id": checkpoint}}


def encode_channel(codec: Codec, channel: str, value: object) -> tuple[Json, Json]:
    try:
        return codec.encode(repr(value) if channel == ERROR and isinstance(value, BaseException) else _unwrap(value))
    except (TypeError, ValueError, RecursionError) as error:
        raise UnstorableError(channel, error) from None


def _unwrap(value: Any) -> Any:
    return value.value if type(value).__name__ == "_DeltaSnapshot" else value
