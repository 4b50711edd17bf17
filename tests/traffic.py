"""The bytes that the processes of a Dask cluster receive over TCP, counted in each."""

from importlib import import_module
from typing import Any


def _start_counting() -> None:
    tcp: Any = import_module("distributed.comm.tcp")
    if hasattr(tcp, "bytes_received"):
        return
    tcp.bytes_received, from_frames = 0, tcp.from_frames

    async def counted(frames: list[Any], **options: Any) -> Any:
        tcp.bytes_received += sum(memoryview(frame).nbytes for frame in frames)
        return await from_frames(frames, **options)

    tcp.from_frames = counted


def count_traffic(client: Any) -> None:
    """For a `LocalCluster`, whose scheduler is in this process."""
    _start_counting()
    client.run(_start_counting)


def _count_here() -> int:
    return import_module("distributed.comm.tcp").bytes_received


def bytes_received(client: Any) -> int:
    """By the caller, the scheduler and the workers together, heartbeats included."""
    return sum(client.run(_count_here).values()) + _count_here()
