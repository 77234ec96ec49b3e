"""Passes jobs to a worker group, and their events back."""

import asyncio

from ray.actor import ActorHandle

from distcl.cluster.serialized_job import SerializedJob
from distcl.scheduling.events import Event


class JobQueue:
    """A Ray actor. A job of `None` tells the workers to exit, and an event of `None` marks the end of a job."""

    def __init__(self, workers: int) -> None:
        self.jobs: list[asyncio.Queue[SerializedJob | None]] = [asyncio.Queue() for _ in range(workers)]
        self.events: asyncio.Queue[Event | None] = asyncio.Queue()
        self.workers: list[ActorHandle] = []
        self.ready = asyncio.Event()

    async def submit(self, job: SerializedJob | None) -> None:
        for queue in self.jobs:
            queue.put_nowait(job)

    async def join(self, worker: ActorHandle) -> None:
        self.workers.append(worker)
        if len(self.workers) == len(self.jobs):
            self.ready.set()

    async def take(self, rank: int) -> SerializedJob | None:
        return await self.jobs[rank].get()

    async def wait_for_workers(self) -> list[ActorHandle]:
        await self.ready.wait()
        return self.workers

    async def post(self, *events: Event | None) -> None:
        for event in events:
            self.events.put_nowait(event)

    async def receive(self) -> Event | None:
        return await self.events.get()
