"""The changes that the worker makes to the classes of LangGraph and LangChain."""

import contextlib
from collections.abc import Iterator
from typing import Any

from langchain_core.callbacks import AsyncCallbackManager
from langchain_core.runnables import RunnableConfig
from langgraph.graph._branch import BranchSpec
from langgraph.pregel._loop import PregelLoop

from .audience import routing
from .chains import start_chain


def patch_langgraph() -> None:
    _checkpoint_whole_values()
    _mark_conditional_edges()
    AsyncCallbackManager.on_chain_start = start_chain  # type: ignore[method-assign]
    # Under `durability="sync"`, which subgraphs inherit, LangGraph waits for the last checkpoint
    # even of a subgraph compiled with `checkpointer=False`, which has put none.
    PregelLoop._put_checkpoint_fut = _Done()  # type: ignore[assignment]


class _Done:
    """A finished future, for threads and for event loops."""

    def result(self) -> None:
        return None

    def __await__(self) -> Iterator[None]:
        return iter(())


def _mark_conditional_edges() -> None:
    """An edge runs as part of its node's task, and nothing that a model's callbacks get tells the two apart.

    A served graph and its subgraphs run asynchronously. A graph that a node calls follows that node's rule.
    """
    route = BranchSpec._aroute

    async def marked(self: BranchSpec, state: Any, config: RunnableConfig, **given: Any) -> Any:
        before = routing.set((*routing.get(), config["configurable"].get("checkpoint_ns", "")))
        try:
            return await route(self, state, config, **given)
        finally:
            routing.reset(before)

    BranchSpec._aroute = marked  # type: ignore[method-assign, assignment]


def _checkpoint_whole_values() -> None:
    """Makes the channels that rebuild themselves from a thread's history checkpoint their values.

    They exist to store a growing list as changes, which the document does for every list, and a
    job comes with no history. It is their classes that change, since a subgraph can be made anywhere.
    """
    with contextlib.suppress(ImportError):
        from langgraph.channels.delta import DeltaChannel

        DeltaChannel.checkpoint = lambda self: self.value  # type: ignore[method-assign]
    with contextlib.suppress(ImportError):
        from langgraph.channels.transcript import TranscriptChannel

        restore = TranscriptChannel.from_checkpoint
        TranscriptChannel.from_checkpoint = (  # type: ignore[method-assign]
            lambda self, checkpoint: restore(self, checkpoint if isinstance(checkpoint, list) else [])
        )
