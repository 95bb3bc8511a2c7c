"""A small graph for each feature of LangGraph. Nodes note their runs in `ran.txt` in the working folder."""

import asyncio
import ctypes
import functools
import operator
import os
import sys
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.channels import EphemeralValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel


class State(TypedDict, total=False):
    trail: Annotated[list, operator.add]
    value: Any


def note(name):
    with open("ran.txt", "a") as file:
        file.write(name + "\n")


def step(name):
    def node(_):
        note(name)
        return {"trail": [name]}

    return name, node


def chain(*nodes, state=State):
    builder = StateGraph(state).add_sequence(nodes)
    return builder.add_edge(START, next(iter(builder.nodes)))


def ask(_):
    return {"value": [interrupt("first?"), interrupt("second?")]}


def hold(_):
    """Blocks its thread until the file `go` exists."""
    get_stream_writer()(os.getpid())
    while not Path("go").exists():
        time.sleep(0.01)


async def block(state):
    hold(state)


async def seize(_):
    """Never lets go of the interpreter's lock."""
    get_stream_writer()(os.getpid())
    ctypes.PyDLL(None).sleep(600)


def speak(_):
    return {"value": GenericFakeChatModel(messages=iter(["from inside"])).invoke("").text}


inner = chain(step("a"), ask, speak).compile()
nested = chain(("inner", inner), step("b"))


async def call_without_await(_):
    return chain(step("a"), step("b")).compile().invoke({})


nested_blocking = chain(call_without_await)
unsaved = chain(("inner", chain(step("a"), step("b")).compile(checkpointer=False)))


class Memory(TypedDict):
    seen: Annotated[list, operator.add]


memory = chain(("remember", lambda _: {}), state=Memory).compile(checkpointer=True)
remembering = chain(("call", lambda state: {"value": memory.invoke({"seen": [state["value"]]})["seen"]}))

held = chain(step("before")).add_node("inner", chain(step("a"), hold, step("b")).compile())
held.add_node(*step("beside")).add_edge("before", "inner").add_edge("before", "beside")
held_answer = chain(("ask", lambda _: {"value": interrupt("first?")}), hold, ("again", lambda _: interrupt("second?")))
blocking = chain(block)
seizing = chain(seize)

stopping = chain(step("a"), step("b")).compile(interrupt_before=["b"])
stopping_inside = chain(("inner", stopping), step("c"))

mapping = StateGraph(State).add_node("square", lambda n: {"trail": [n * n]})
mapping.add_conditional_edges(START, lambda state: [Send("square", n) for n in range(state["value"])])

handing_over = StateGraph(State).add_node(*step("other")).add_edge(START, "inner")
handing_over.add_node("inner", chain(("leave", lambda _: Command(goto="other", graph=Command.PARENT))).compile())

conflicting = StateGraph(State)
for name in "ab":
    conflicting.add_node(name, lambda _: {"value": 1}).add_edge(START, name)


@task
def double(n):
    note("double")
    return 2 * n


@entrypoint()
async def functional(given):
    return {"doubled": await double(given["n"]), "ok": interrupt("ok?")}


class Person(BaseModel):
    name: str
    born: datetime


@dataclass
class Point:
    x: int


MOMENT = datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC)
VALUES = [MOMENT, Person(name="Ann", born=MOMENT), Point(1), b"\0\xff", Decimal("1.50"), {3}, {1: 2}, 2**70, 1e999]


def compare(state):
    interrupt("restart")
    return {"trail": [state["value"][:-1] == VALUES, repr(state["value"][-1])]}


typed = chain(("write", lambda _: {"value": [*VALUES, float("nan")]}), compare)


class Passing(MessagesState):
    once: Annotated[str, EphemeralValue]


def edit(state):
    state["messages"][0].content = "edited"
    return {"messages": [state["messages"][0], ("ai", "as a pair")], "once": "soon gone"}


editing = chain(edit, ("rest", lambda _: {}), state=Passing)


def misbehave(state):
    match state["value"]:
        case "print":
            print('0 {"ending": null}')
            os.write(1, b"straight to the descriptor\n")
            return {"value": sys.stdin.read()}
        case "exit":
            sys.exit(3)
        case "die":
            os._exit(3)
        case "secret":
            raise PermissionError(f"bad key {os.environ['SERVICE_KEY']}")
        case "address":
            raise ConnectionError("no answer from postgres://app:hunter2@db/app")
        case "query":
            raise OSError("Max retries exceeded with url: /v1?q=it's&key=hunter2 (refused)")
        case "settings":
            return {"value": [name for name in os.environ if name.startswith("GRAPHWIRE_")]}
        case "unstorable":
            return {"value": sys.stdout}
        case "deep":
            return {"value": eval("[" * 150 + "]" * 150)}
        case "large":
            return {"value": "x" * (2 << 20)}
        case "surrogate":
            return {"value": "a\ud800b"}
        case "cancelled":
            raise asyncio.CancelledError
    raise KeyError(state["value"])


misbehaving = chain(misbehave)
own_checkpointer = chain(step("a")).compile(checkpointer=InMemorySaver())


def factory():
    return chain(step("made"))


def speaking_per_run(config):
    return chain((config["configurable"].get("thread_id", "none"), speak))


@asynccontextmanager
async def per_run(config):
    yield chain(step(config["configurable"].get("thread_id", "none"))).compile()


def say(words, *tags):
    return GenericFakeChatModel(messages=iter([words])).with_config(tags=[*tags]).invoke("").text


class Private(State):
    notes: str


def think(_):
    return {"notes": say("private ")}


def think_indirectly(_):
    update = {"notes": say("private ")}
    return update


def answer(state):
    return Command(update={"value": say("public ") if state["notes"] else None})


def do_both(_):
    return {"notes": say("private "), "value": say("tagged ", "stream")}


def answer_inside(state):
    return {"value": say("inner") + say("quiet", "nostream")}


def delegate(_):
    return {"notes": chain(("draft", lambda _: {"value": say("private ")})).compile().invoke({})["value"]}


def hand_on(_):
    return Command(update={"trail": []}, goto=Send("rest", {"notes": say("private ")}))


def answer_with(_, words):
    return {"value": say(words)}


def make_answer():
    def nested(_):
        return {
            "value": say("""nested
""")
        }

    return nested


class Notes(TypedDict):
    notes: str


def with_output(schema, *nodes):
    return StateGraph(Private, output_schema=schema).add_sequence(nodes).add_edge(START, nodes[0][0]).compile()


only_inside = chain(("inner", with_output(State, ("think", think), answer).with_retry()))
discreet = StateGraph(Private, output_schema=State).add_edge(START, "think")
discreet.add_sequence(
    [
        think,
        think_indirectly,
        ("unreadable", lambda _: {"notes": say("private ")}),
        answer,
        do_both,
        delegate,
        ("partial", functools.partial(answer_with, words="partial ")),
        make_answer(),
        ("withholding", with_output(Notes, ("draft", functools.partial(answer_with, words="private ")))),
        ("inner", chain(think, answer_inside, state=Private).compile()),
        hand_on,
    ]
).add_node("rest", lambda _: {})


def judge(_):
    return say("private ") and say("tagged ", "stream") and END


async def judge_by_graph(_):
    inner = chain(("weigh", lambda _: {"value": say("private ")}))
    await inner.add_conditional_edges("weigh", lambda _: say("private ") and END).compile().ainvoke({})
    return END


def judged(node, router):
    builder = StateGraph(Private, output_schema=State).add_node("node", node).add_edge(START, "node")
    return builder.add_conditional_edges("node", router).compile()


routed = judged(judged(functools.partial(answer_with, words="public "), judge), judge_by_graph)
routed_openly = chain(step("a")).add_conditional_edges("a", lambda _: say("routed") and END)


def blurt(state):
    if state["value"] == "raise":
        raise ValueError(state["notes"])
    if state["value"] == "validate":
        Person(name=state["notes"], born=state["notes"])
    return state["notes"]


blurting = with_output(State, ("think", think), blurt)


def place(_, config):
    return {"value": [config["configurable"][name] for name in ("thread_id", "thread_name", "owner")]}


placed = chain(place)
countdown = chain(("tick", lambda state: {"value": state["value"] - 1}))
countdown.add_conditional_edges("tick", lambda state: "tick" if state["value"] else END)
patient = countdown.compile().with_config(recursion_limit=sys.maxsize)
impatient = countdown.compile().with_config(recursion_limit=5)


def note_task(state, runtime):
    note(runtime.execution_info.task_id)
    hold(state)


repeated = chain(("inner", chain(step("a"), note_task).compile()))


class Failing(GenericFakeChatModel):
    async def _astream(self, *args, **kwargs):
        yield ChatGenerationChunk(message=AIMessageChunk("broken "))
        raise asyncio.CancelledError if self.name == "cut" else OSError


async def do_without(state):
    with suppress(OSError, asyncio.CancelledError):
        async for _ in Failing(messages=iter([]), name=state["value"]).astream(""):
            pass
    return {"value": "sorry"}


coping = chain(do_without)
