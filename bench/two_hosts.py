"""Two hosts on one machine, as network namespaces, for mpirun. Needs root, iproute2 and util-linux."""

import collections
import contextlib
import fcntl
import os
import select
import struct
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

ADDRESSES = ("10.213.0.1", "10.213.0.2")
TUNSETIFF, TUN_WITHOUT_HEADER, MTU = 0x400454CA, 0x1001, 65000


def ip(line: str) -> None:
    subprocess.run(["ip", *line.split()], check=True, capture_output=True)


def relay(ends: list[int], delay: float, stop: threading.Event) -> None:
    """Passes packets between two tunnels, each `delay` seconds late. Not every kernel has netem."""
    queue: collections.deque[tuple[float, int, bytes]] = collections.deque()
    while not stop.is_set():
        wait = max(queue[0][0] - time.monotonic(), 0) if queue else 0.1
        for end in select.select(ends, [], [], wait)[0]:
            queue.append((time.monotonic() + delay, ends[1 - ends.index(end)], os.read(end, MTU)))
        while queue and queue[0][0] <= time.monotonic():
            os.write(*queue.popleft()[1:])


def open_tunnel(stack: contextlib.ExitStack, name: str) -> int:
    end = os.open("/dev/net/tun", os.O_RDWR)
    stack.callback(os.close, end)
    fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH22x", name.encode(), TUN_WITHOUT_HEADER))
    return end


@contextlib.contextmanager
def two_hosts(delay: float = 0, megabits: int = 0) -> Iterator[list[str]]:
    """Yields the words that start one rank on each. `delay` is added each way, in seconds."""
    names = [f"puna{os.getpid()}{side}" for side in "ab"]
    with contextlib.ExitStack() as stack:
        for name in names:
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ends = [open_tunnel(stack, name) for name in names if delay]
        if not delay:
            ip(f"link add {names[0]} netns {names[0]} type veth peer name {names[1]} netns {names[1]}")
        for name, address in zip(names, ADDRESSES, strict=True):
            if delay:
                ip(f"link set {name} netns {name}")
            ip(f"-n {name} address add {address}/24 dev {name}")
            ip(f"-n {name} link set {name} mtu {MTU} up")
            ip(f"-n {name} link set lo up")
            if megabits:
                ip(f"netns exec {name} tc qdisc add dev {name} root tbf rate {megabits}mbit burst 80k latency 100ms")
        if delay:
            stop = threading.Event()
            thread = threading.Thread(target=relay, args=(ends, delay, stop))
            thread.start()
            stack.callback(thread.join)
            stack.callback(stop.set)

        # In place of ssh. With another name, Open MPI takes the second host for another machine.
        agent = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "agent"
        agent.write_text(f'#!/bin/sh\nshift\nexec ip netns exec {names[1]} unshare -u sh -c "hostname other; $*"\n')
        agent.chmod(0o755)
        settings = ["--mca", "plm_rsh_agent", str(agent), "--mca", "pml", "ob1", "--mca", "btl", "self,tcp"]
        launcher = ["ip", "netns", "exec", names[0], "mpirun", "--allow-run-as-root", *settings]
        yield [*launcher, "--bind-to", "none", "-n", "2", "--host", ",".join(ADDRESSES)]
