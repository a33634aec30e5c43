"""Loopback ports for servers that must come back at the same address."""

import random
import socket

from core.base.errors import SetupError

# Below the range that the kernel hands to outgoing connections, one of which could take a port during a restart.
PORTS = range(15_000, 32_000)


def free_port() -> int:
    for port in random.SystemRandom().sample(PORTS, 200):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port
    raise SetupError(f"No loopback port is free between {PORTS.start} and {PORTS.stop}.")
