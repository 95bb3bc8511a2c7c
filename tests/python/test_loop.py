"""What the worker's event loop holds back, and that it never holds it for good."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from graphwire_worker import loop as waves


@pytest.fixture
def loop():
    made = waves.Loop(SimpleNamespace(between_turns=lambda has_settled: None))
    yield made
    made.close()


def run(loop, work):
    return loop.run_until_complete(asyncio.wait_for(work(), 30))


def test_calls_wait_in_order_until_the_loop_is_idle(loop, monkeypatch):
    monkeypatch.setattr(waves, "LONGEST_HOLD", 3600)
    made = []

    async def work():
        done = asyncio.Event()
        for turn in range(3):
            loop.call_in_wave([lambda turn=turn: made.append(turn), done.set])
            await asyncio.sleep(0)
        made.append("idle")
        await done.wait()

    run(loop, work)
    assert made == ["idle", 0, 1, 2]


@pytest.mark.parametrize("unreached", ["LONGEST_HOLD", "_MOST_TURNS"])
def test_a_loop_that_is_never_idle_makes_them_after_some_time_or_some_turns(loop, monkeypatch, unreached):
    monkeypatch.setattr(waves, unreached, 10**9)
    made = []

    async def work():
        loop.call_in_wave([lambda: made.append("call")])
        while not made:
            await asyncio.sleep(0)
        return made

    assert run(loop, work) == ["call"]


def test_no_call_from_another_thread_is_slept_through(loop):
    made, taken = [], threading.Semaphore(0)

    async def work():
        done = asyncio.Event()

        def read():
            for number in range(5000):
                loop.call_in_wave([lambda number=number: made.append(number), taken.release])
                taken.acquire()
            loop.call_in_wave([done.set])

        threading.Thread(target=read, daemon=True).start()
        await done.wait()

    run(loop, work)
    assert made == list(range(5000))
