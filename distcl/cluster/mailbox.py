"""Carries jobs to a crew's workers, and their events back."""

import asyncio
from typing import Any


class Mailbox:
    """A Ray actor. `None` ends a queue: no more jobs, or no more events of this job."""

    def __init__(self, workers: int) -> None:
        self.inboxes: list[asyncio.Queue[Any]] = [asyncio.Queue() for _ in range(workers)]
        self.outbox: asyncio.Queue[Any] = asyncio.Queue()
        self.staffed = asyncio.Event()

    async def submit(self, parcel: Any) -> None:
        for inbox in self.inboxes:
            inbox.put_nowait(parcel)

    async def take(self, rank: int) -> Any:
        self.staffed.set()
        return await self.inboxes[rank].get()

    async def wait_for_workers(self) -> None:
        await self.staffed.wait()

    async def post(self, *events: Any) -> None:
        for event in events:
            self.outbox.put_nowait(event)

    async def receive(self) -> Any:
        return await self.outbox.get()
