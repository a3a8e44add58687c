"""What a process and its children use, and the machine that they run on."""

import platform
import re
from contextlib import suppress
from pathlib import Path

import psutil


def cpu_seconds(pid: int) -> float:
    """Its children's time too, whether they have ended or not."""
    process = psutil.Process(pid)
    times = process.cpu_times()
    seconds = times.user + times.system + times.children_user + times.children_system
    for child in process.children():
        with suppress(psutil.NoSuchProcess):
            seconds += cpu_seconds(child.pid)
    return seconds


def resident_bytes(pid: int) -> int:
    process = psutil.Process(pid)
    total = process.memory_info().rss
    for child in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += child.memory_info().rss
    return total


def private_bytes(pid: int) -> int:
    """What one process holds beyond the pages of files. Linux only."""
    memory = psutil.Process(pid).memory_info()
    return memory.rss - memory.shared


def allow_open_files(count: int) -> None:
    """For this process, and those that it starts."""
    import resource

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (count if most < 0 else min(count, most), most))


def machine() -> str:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, TypeError):
        processor = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())[1]
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{processor}, {psutil.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}"
    )
