"""A graph, builder or factory, ready to run."""

import inspect
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import END, START, StateGraph
from langgraph.pregel import Pregel

from .audience import Audience
from .forms import Forms, Json
from .keys import Graph, Keys
from .project import LoadError

_LARGEST_LIMIT = 2**32 - 1


class Served:
    """One of the server's graphs."""

    keys: Keys
    audience: Audience
    info: dict[str, Json]
    """The server's `Described`."""

    def __init__(self, name: str, target: object) -> None:
        self.name = name
        self._target = target
        self._graph: Graph | None = None
        self.serde = JsonPlusSerializer()

    async def prepare(self) -> None:
        """Makes the graph once, to describe it and to fail at start-up if it cannot be made."""
        async with AsyncExitStack() as stack:
            graph, lasts = await self._make({"configurable": {}}, stack)
            self._graph = _with_our_checkpointer(graph) if lasts else None
            notices = []
            if isinstance(graph.checkpointer, BaseCheckpointSaver):
                notices.append(
                    f"Graph `{self.name}` was compiled with its own {type(graph.checkpointer).__name__}, "
                    "which is not used: graphwire keeps threads in its store, and does not read those saved there."
                )
                if isinstance(graph.checkpointer.serde, JsonPlusSerializer):
                    self.serde = graph.checkpointer.serde
            self.keys = Keys(graph, Forms(self.serde))
            self.audience = Audience(graph, self.keys.output)
            limit = (graph.config or {}).get("recursion_limit")
            self.info = {
                "info": self._describe(graph),
                "open_input": self.keys.open,
                "recursion_limit": min(max(int(limit), 1), _LARGEST_LIMIT) if limit else None,
                "notices": notices,
            }

    @asynccontextmanager
    async def open(self, config: RunnableConfig) -> AsyncIterator[Graph]:
        """The graph for one run."""
        if self._graph is not None:
            yield self._graph
            return
        async with AsyncExitStack() as stack:
            graph, _ = await self._make(config, stack)
            yield _with_our_checkpointer(graph)

    async def _make(self, config: RunnableConfig, stack: AsyncExitStack) -> tuple[Graph, bool]:
        """The graph, and whether it can serve every run."""
        made: Any = self._target
        lasts = True
        if callable(made) and not isinstance(made, Pregel):
            arguments = self._arguments(made, config)
            made, lasts = made(*arguments.args, **arguments.kwargs), not arguments.arguments
            if inspect.isawaitable(made):
                made = await made
            if isinstance(made, AbstractAsyncContextManager):
                made, lasts = await stack.enter_async_context(made), False
            elif isinstance(made, AbstractContextManager):
                made, lasts = stack.enter_context(made), False
        if isinstance(made, StateGraph):
            made = made.compile()
        if not isinstance(made, Pregel):
            raise LoadError(
                f"Graph `{self.name}` is a {type(made).__name__}. Name a compiled graph, a StateGraph, "
                "or a function that returns one."
            )
        return made, lasts

    def _arguments(self, factory: Any, config: RunnableConfig) -> inspect.BoundArguments:
        arguments = inspect.signature(factory).bind_partial()
        for name, parameter in arguments.signature.parameters.items():
            if name == "config" or "RunnableConfig" in str(parameter.annotation):
                arguments.arguments[name] = config
            elif parameter.default is parameter.empty and not str(parameter).startswith("*"):
                raise LoadError(
                    f"The function that makes graph `{self.name}` needs `{name}`. It can be given only `config`."
                )
        return arguments

    def _describe(self, graph: Graph) -> dict[str, Json]:
        ends = {START: "START", END: "END"}
        edges = {(edge.source, edge.target): edge.conditional for edge in graph.get_graph().edges}
        return {
            "name": self.name,
            "input": self.keys.input,
            "output": self.keys.output,
            "nodes": [
                {"name": name, "kind": "subgraph" if node.subgraphs else "python"}
                for name, node in graph.nodes.items()
                if name != START
            ],
            "edges": [
                {"from": ends.get(source, source), "to": ends.get(target, target), "conditional": conditional}
                for (source, target), conditional in edges.items()
            ],
            "external": True,
        }


def _with_our_checkpointer(graph: Graph) -> Graph:
    # A run's checkpointer comes in its config, which overrides all but `True` and `False`.
    return graph.copy({"checkpointer": None}) if isinstance(graph.checkpointer, bool) else graph
