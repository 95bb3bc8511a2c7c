"""The thread-centric protocol."""

import asyncio

import pytest
from chat import QUESTION, SENT, say, slow, texts

pytestmark = pytest.mark.anyio
on_both = pytest.mark.parametrize("transport", ["sse", "websocket"])


def connect(chat, transport, thread=None, graph="chat"):
    # The SDK leaves its key off a WebSocket's handshake.
    return chat.threads.stream(thread, assistant_id=graph, transport=transport, headers={"x-api-key": chat.key})


def data(events, method):
    return [event["params"]["data"] for event in events if event["method"] == method]


def deltas(events):
    return "".join(it.get("delta", {}).get("text", "") for it in data(events, "messages"))


def phases(events):
    return [it["event"] for it in data([event for event in events if not event["params"]["namespace"]], "lifecycle")]


async def read(source, until=lambda events: phases(events[-1:]) not in ([], ["running"])):
    events = []
    async with asyncio.timeout(120):
        while not until(events):
            # A socket also carries the replies to commands.
            events += [it for it in [await anext(source)] if it["type"] == "event"]
    return events


@on_both
async def test_a_run(chat, transport):
    async with connect(chat, transport) as stream:
        assert (await stream.run.start(input=say("weather")))["run_id"]
        events = await read(stream.events)
        assert (phases(events), deltas(events)) == (["running", "completed"], "Tool said: sunny in Oslo")
        numbers = [event["seq"] for event in events]
        assert numbers == sorted(set(numbers))
        assert len({event["event_id"] for event in events}) == len(events)
        blocks = [it.get("content", {}) for it in data(events, "messages")]
        assert [block["args"] for block in blocks if block.get("type") == "tool_call"] == [{"city": "Oslo"}]
        assert [it["event"] for it in data(events, "tools")] == ["tool-started", "tool-finished"]
        assert texts(await stream.output)[-1] == "Tool said: sunny in Oslo"


@on_both
async def test_the_output_of_a_reopened_thread_is_that_of_its_new_turn(chat, transport):
    thread = (await chat.threads.create())["thread_id"]
    for count in (3, 4, 5):
        async with connect(chat, transport, thread) as stream:
            await stream.run.start(input=say(f"slow {count}"))
            assert texts(await stream.output)[-1] == slow(count)
    async with connect(chat, transport, thread) as stream:
        assert deltas(await read(stream.events)) == slow(5)


@on_both
async def test_an_interrupt(chat, transport):
    async with connect(chat, transport) as stream:
        await stream.run.start(input=say("email"))
        source = stream.events
        events = await read(source)
        assert phases(events)[-1] == "interrupted"
        assert [asked["payload"] for asked in data(events, "input.requested")] == [QUESTION]
        while not stream.interrupted:
            await asyncio.sleep(0.02)
        assert stream.interrupts[0]["value"] == QUESTION
        await stream.run.respond("yes")
        events = await read(source)
        assert (phases(events)[-1], deltas(events)) == ("completed", SENT)


async def test_a_socket_replays_what_a_stream_was_sent(chat):
    async with connect(chat, "sse") as first:
        await first.run.start(input=say("slow 30"))
        head = await read(first.events, lambda events: "t3" in deltas(events))
    async with connect(chat, "websocket", first.thread_id) as second:
        events = await read(second.events)
    assert events[: len(head)] == head
    assert (deltas(events), phases(events)[-1]) == (slow(30), "completed")


@pytest.mark.python_only
async def test_a_subgraph_has_a_lifecycle_of_its_own(chat):
    async with connect(chat, "sse", graph="nested") as stream:
        await stream.run.start(input=say("a"))
        inside = [event for event in await read(stream.events) if event["params"]["namespace"]]
    assert ([it["event"] for it in data(inside, "lifecycle")], deltas(inside)) == (["started", "completed"], "abc")
