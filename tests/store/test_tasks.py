"""Transactions and subscribers under asyncio."""

import asyncio
import contextvars
from functools import partial

import pytest

from incluster import Born, Engine, InputError, StateError


def run_while_suspended(open_block, run_other_task):
    """Call `run_other_task` while a first task awaits inside `open_block`. The first task then raises."""

    async def main():
        has_entered, may_exit = asyncio.Event(), asyncio.Event()

        async def suspend_in_block():
            with open_block():
                has_entered.set()
                await may_exit.wait()
                raise ZeroDivisionError

        suspended_task = asyncio.create_task(suspend_in_block())
        await has_entered.wait()
        try:
            run_other_task()
        finally:
            may_exit.set()
            with pytest.raises(ZeroDivisionError):
                await suspended_task

    asyncio.run(main())


@pytest.mark.parametrize(
    "call",
    [
        lambda engine: engine.insert(1),
        lambda engine: engine.insert_many([1]),
        lambda engine: engine.remove("committed"),
        lambda engine: engine.transaction().__enter__(),
        lambda engine: engine.keys(),
        lambda engine: engine.nearest(0),
        lambda engine: list(engine.graph),
        lambda engine: engine.components().count,
        lambda engine: engine.close(),
        len,
    ],
)
def test_other_task_cannot_use_an_open_transaction(call):
    engine = Engine(1.5)
    engine.insert(0, "committed")
    with pytest.raises(StateError, match="another task has a transaction open"):
        run_while_suspended(engine.transaction, partial(call, engine))
    assert engine.insert(2) == 0
    assert engine.keys() == ["committed", 0]


def test_owner_continues_after_await_and_child_task_is_rejected():
    engine = Engine(1.5)

    async def insert_point(key):
        return engine.insert(0, key)

    async def main():
        with engine.transaction():
            await insert_point("first")
            with pytest.raises(StateError, match="another task"):
                await asyncio.create_task(insert_point("child"))
            with engine.transaction():
                await asyncio.sleep(0)
                await insert_point("second")
            later_task = asyncio.create_task(insert_point("later"))
        await later_task

    asyncio.run(main())
    assert engine.keys() == ["first", "second", "later"]


def test_transaction_around_an_event_loop_includes_its_tasks():
    engine = Engine(1.5)

    async def insert_point():
        engine.insert(0)

    with engine.transaction():
        asyncio.run(insert_point())
        with pytest.raises(StateError, match="another task"):
            run_while_suspended(engine.transaction, partial(engine.insert, 1))
    assert engine.keys() == [0]


def test_transaction_around_an_existing_runner_includes_its_tasks():
    engine = Engine(1.5)

    async def insert_point():
        return engine.insert(0)

    with asyncio.Runner() as runner, engine.transaction():
        assert runner.run(insert_point()) == 0
    assert engine.keys() == [0]


def test_task_of_another_event_loop_library_is_rejected():
    engine, other_context = Engine(1.5), contextvars.copy_context()
    with engine.transaction(), pytest.raises(StateError, match="another task"):
        other_context.run(engine.insert, 0)
    assert other_context.run(engine.insert, 0) == 0


def test_locked_block_allows_reads_but_not_writes_of_other_tasks():
    engine, lengths = Engine(1.5), []
    run_while_suspended(engine.locked, lambda: lengths.append(len(engine)))
    with pytest.raises(StateError, match=r"another task is inside locked\(\)"):
        run_while_suspended(engine.locked, partial(engine.insert, 0))
    with engine.locked():
        engine.insert(0)
    assert (lengths, engine.keys()) == ([0], [0])


async def handle_event(event, prefix=""):
    pass


def yield_event(event):
    yield event


class AsyncHandler:
    async def __call__(self, event):
        pass


@pytest.mark.parametrize("callback", [handle_event, partial(handle_event, prefix="a"), AsyncHandler(), yield_event])
def test_subscriber_that_would_never_run_is_rejected(callback):
    engine = Engine(1.5)
    for subscribe in (
        engine.components().subscribe,
        partial(engine.farthest_first().subscribe, k=2),
        partial(engine.persistence().watch, 1, on=2, off=1),
    ):
        with pytest.raises(InputError, match="would never run"):
            subscribe(callback)


def test_subscriber_that_returns_a_coroutine_raises_after_the_commit():
    engine = Engine(1.5)
    engine.components().subscribe(lambda event: handle_event(event))
    with pytest.raises(InputError, match="would never run"):
        engine.insert(0)
    assert len(engine) == 1


def test_subscriber_can_forward_events_to_a_queue():
    async def main():
        engine, queue, loop = Engine(1.5), asyncio.Queue(), asyncio.get_running_loop()
        engine.components().subscribe(lambda event: loop.call_soon_threadsafe(queue.put_nowait, event))
        await asyncio.to_thread(engine.insert, 0)
        return await queue.get()

    assert asyncio.run(main()) == Born(1, 0)
