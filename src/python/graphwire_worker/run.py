"""One job: a run of a graph, from the head that the server sent."""

import asyncio
import sys
from contextlib import aclosing
from typing import Any, cast

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.constants import END, START
from langgraph.pregel.protocol import StreamProtocol
from langgraph.types import Command, Send

from .attempts import WatchedRuntime
from .checkpointer import Checkpointer
from .failure import RefusalError, failed
from .forms import Json
from .keys import Graph
from .link import Frame, Outbox
from .recorder import Recorder
from .served import Served
from .tasks import Origin, origin
from .tokens import Tokens

_BREAKPOINT = "breakpoint-"
_COMPLETED: Frame = {"completed": None}


class Run:
    """`job` is the server's `Order`."""

    def __init__(self, served: Served, job: dict[str, Json], outbox: Outbox) -> None:
        if job["head"] is not None and "checkpoint" not in job["head"]:
            raise RefusalError("thread_mismatch", "The thread was made by another kind of graph. Start a new thread.")
        self._served, self._job, self._outbox = served, job, outbox
        self._saver = Checkpointer(served.serde)
        self._recorder = Recorder(job, served, self._saver, outbox)
        self._tokens = Tokens(self._recorder, served.audience, outbox)
        self._next: list[Origin] = []
        self._controls: dict[str, Json] = job["controls"] or {}

    async def to_end(self) -> None:
        try:
            _continue_trace(self._job["traceparent"])
            ending = self._recorder.ending
            if ending is None or "keep_partial" in self._job["begin"]:
                async with self._served.open(self._config()) as graph:
                    ending = await self._run(graph)
        except BaseException as error:
            if self._outbox.closed:
                return
            ending = failed(error, self._recorder.failed, self._job["recursion_limit"], self._served.audience.hides_any)
        self._recorder.finish(ending, self._next)

    async def _run(self, graph: Graph) -> Frame:
        if "keep_partial" in self._job["begin"]:
            await self._keep(graph, self._job["begin"]["keep_partial"])
            return _COMPLETED
        if "edit" in self._job["begin"]:
            await self._edit(graph, **self._job["begin"]["edit"])
            return self._halt()
        try:
            await self._stream(graph)
        except Exception:
            if self._recorder.root.held is not None and not self._outbox.closed:
                self._next = await self._next_tasks(graph)
            raise
        if self._recorder.refusal is not None:
            raise self._recorder.refusal
        if interrupts := self._recorder.interrupts():
            return {"interrupted": interrupts}
        # A task that neither finished nor asked has a subgraph that stopped at a breakpoint.
        if (
            graph.interrupt_before_nodes
            or graph.interrupt_after_nodes
            or self._recorder.root.unfinished
            or self._controls
        ):
            self._next = await self._next_tasks(graph)
        return self._halt()

    def _halt(self) -> Frame:
        """The ending of a run that asks nothing, and may have stopped short of its next tasks."""
        if not self._next:
            return _COMPLETED
        first = self._next[0]
        return {"interrupted": [{"id": _BREAKPOINT + first["task"], "node": first["node"], "value": None}]}

    def _config(self, **internal: object) -> RunnableConfig:
        """What the graph's factory and nodes are given."""
        place = {name: self._job[name] for name in ("thread_id", "thread_name", "owner")}
        place["graph_id"] = self._served.name
        if self._job["traceparent"]:
            place["traceparent"] = self._job["traceparent"]
        return {"configurable": self._controls.get("configurable", {}) | place | internal}

    def _saving_config(self, **internal: object) -> RunnableConfig:
        # Passed like this, as a parent graph would pass it, the checkpointer reaches every subgraph.
        return self._config(**internal | {"__pregel_checkpointer": self._saver})

    def _input(self) -> Any:
        """What LangGraph starts with. `None` goes on from the head."""
        begin = self._job["begin"]
        if self._recorder.begun:
            return None
        if "input" in begin:
            return self._values(begin["input"])
        command = begin.get("command", begin)
        answers = {
            question: answer
            for question, answer in command["answers"].items()
            if question not in self._recorder.answered and not question.startswith(_BREAKPOINT)
        }
        if "command" not in begin or self._recorder.commanded:
            return Command(resume=answers) if answers else None
        resume = answers or (command["early_answers"] or [None])[0]
        update = self._values(command["update"]) if command["update"] else None
        goto = [
            jump["node"] if jump["input"] is None else Send(jump["node"], jump["input"]) for jump in command["goto"]
        ]
        return Command(resume=resume, update=update, goto=goto) if resume is not None or update or goto else None

    def _values(self, given: dict[str, Json]) -> Any:
        try:
            return self._served.keys.graph_input(given)
        except (ValueError, NotImplementedError) as error:
            raise RefusalError("invalid_input", f"Bad input: {error}") from None

    async def _edit(self, graph: Graph, values: dict[str, Json], as_node: str) -> None:
        node = {"START": START, "END": END}.get(as_node, as_node)
        await graph.aupdate_state(
            self._saving_config(), self._values(values) if values or node == START else None, node
        )
        self._next = await self._next_tasks(graph)

    def _supersteps_left(self) -> int:
        limit: int = self._job["recursion_limit"]
        if not self._recorder.begun:
            return limit
        # LangGraph counts two for taking an input, which going on from a checkpoint does not spend.
        return max(1, limit - self._recorder.root.superstep - (2 if "input" in self._job["begin"] else 0))

    async def _stream(self, graph: Graph) -> None:
        # These two are called on the spot, where `astream` would queue for the event loop, so events
        # keep their order and go out even while a node blocks it.
        direct = {
            "__pregel_stream": StreamProtocol(self._recorder.on_task, {"tasks"}),
            "__pregel_runtime": WatchedRuntime(
                store=graph.store, stream_writer=self._tokens.custom, on_retry=self._recorder.on_retry
            ),
        }
        config = self._saving_config(**direct)
        config["recursion_limit"] = self._supersteps_left()
        config["callbacks"] = [self._tokens]
        config["metadata"] = {"graphwire_run_id": self._job["run_id"]}
        stream = graph.astream(
            self._input(),
            config,
            context=self._controls.get("context"),
            interrupt_before=self._controls.get("pause_before"),
            interrupt_after=self._controls.get("pause_after"),
            stream_mode="tasks",
            durability="sync",
        )
        async with aclosing(cast(Any, stream)):
            # LangGraph starts no task until its announcement has been taken from the stream.
            async for task in stream:
                if "input" in task and self._recorder.unconfirmed:
                    # In this turn of the loop the checkpoint of the input is put, if it is yet to be. It also
                    # lets the runs of a wave all finish LangGraph's part of the step before ours.
                    await asyncio.sleep(0)
                    await self._recorder.before_tasks().arrival()

    async def _next_tasks(self, graph: Graph) -> list[Origin]:
        state = await graph.aget_state(self._saving_config())
        return [origin(task.name, task.id, ()) for task in state.tasks if task.name in state.next]

    async def _keep(self, graph: Graph, partials: list[Json]) -> None:
        """Adds the messages that a cancelled run was streaming to the thread."""
        keys = self._served.keys.messages
        if not keys or self._job["head"] is None:
            return
        messages = [
            AIMessage(partial["text"], id=partial["message_id"], response_metadata={"finish_reason": "cancelled"})
            for partial in partials
        ]
        source = partials[-1]["origin"]
        node = source["ns"][0].partition(":")[0] if "ns" in source else source["node"]
        key = "messages" if "messages" in keys else keys[0]
        await graph.aupdate_state(self._saving_config(), {key: messages}, as_node=node)


def _continue_trace(traceparent: str | None) -> None:
    """Makes the caller's span the current one of this task, in an app that traces with OpenTelemetry."""
    if traceparent and "opentelemetry.context" in sys.modules:
        from opentelemetry import context, propagate

        context.attach(propagate.extract({"traceparent": traceparent}))
