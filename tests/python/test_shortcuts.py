"""What the worker does faster than LangChain and LangGraph comes out as theirs does."""

import asyncio
import copy
import dataclasses

import pytest
from langchain_core.callbacks import AsyncCallbackManager, BaseCallbackHandler
from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import ExecutionInfo, Runtime

from graphwire_worker.attempts import WatchedRuntime
from graphwire_worker.chains import start_chain


class Ear(BaseCallbackHandler):
    """Notes events, with runs numbered as they are first seen."""

    run_inline = True
    raise_error = True
    ignore_chain = False

    def __init__(self, ignore_chain):
        self.ignore_chain, self.heard, self.runs = ignore_chain, [], {None: 0}

    def note(self, event, run_id, parent_run_id, tags=None, metadata=None, **_):
        numbers = [self.runs.setdefault(run, len(self.runs)) for run in (parent_run_id, run_id)]
        lasting = {key: value for key, value in (metadata or {}).items() if "checkpoint_ns" not in key}
        self.heard.append((event, *numbers, sorted(tags or ()), lasting))

    def on_chain_start(self, serialized, inputs, **about):
        self.note("start", **about)

    def on_chain_end(self, outputs, **about):
        self.note("end", **about)

    def on_chain_error(self, error, **about):
        self.note("error", **about)

    def on_chat_model_start(self, serialized, messages, **about):
        self.note("model", **about)


def heard(place):
    """What a handler like the worker's hears, and one of the app's that is attached at `place`."""
    ours, apps = Ear(ignore_chain=True), Ear(ignore_chain=False)

    def at(name):
        return {"tags": [name], "metadata": {name: 1, "last": name}} | ({"callbacks": [apps]} if place == name else {})

    failing = RunnableLambda(lambda _: 1 / 0).with_fallbacks([FakeListChatModel(responses=["hi"])])

    async def ask(state):
        return {"messages": [await failing.ainvoke(state["messages"], at("call"))]}

    inner = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask").compile().with_config(at("subgraph"))
    graph = StateGraph(MessagesState).add_sequence([("inner", inner), ask]).add_edge(START, "inner").compile()
    asyncio.run(graph.with_config(at("graph")).ainvoke({"messages": "hello"}, {"callbacks": [ours]}))
    return ours.heard, apps.heard


@pytest.mark.parametrize("place", [None, "graph", "subgraph", "call"])
def test_handlers_hear_the_same(monkeypatch, place):
    ours, apps = heard(place)
    assert {event for event, *_ in apps} == ({"start", "end", "error", "model"} if place else set())
    assert len(ours) == (0 if place == "call" else 2)
    monkeypatch.setattr(AsyncCallbackManager, "on_chain_start", start_chain)
    assert heard(place) == (ours, apps)


def test_an_unheard_chain_and_its_children_have_every_field():
    async def fields(start):
        handlers, about = [Ear(ignore_chain=True)], {"tags": ["a", "b"], "inheritable_tags": ["a"]}
        manager = AsyncCallbackManager(handlers, handlers, metadata={"m": 1}, inheritable_metadata={"n": 2}, **about)
        chain = await start(manager, None, {}, run_id="run")
        found = [vars(it) for it in (chain, chain.get_child(), chain.get_child("a"), chain.get_child("c"))]
        return [{name: len(value) if "handlers" in name else value for name, value in it.items()} for it in found]

    assert asyncio.run(fields(start_chain)) == asyncio.run(fields(AsyncCallbackManager.on_chain_start))


def test_the_runtime_is_copied_as_langgraphs_is():
    def history(first):
        merged = first.merge(Runtime(previous="earlier"))
        given = merged.override(execution_info=ExecutionInfo("checkpoint", "node:task", "task"))
        again = given.patch_execution_info(node_attempt=2)
        steps = first, merged, given, again, dataclasses.replace(again, context="other"), copy.copy(again)
        return [[getattr(step, field.name) for field in dataclasses.fields(Runtime)] for step in steps]

    retries = []
    assert history(WatchedRuntime(context="ours", on_retry=retries.append)) == history(Runtime(context="ours"))
    assert retries == ["node:task"]
