"""A slow link on loopback, for kernels that cannot delay packets themselves."""

import queue
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def carry(source: socket.socket, sink: socket.socket, delay: float) -> None:
    """Every byte arrives `delay` seconds after it left, however many are on their way."""
    line: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def deliver() -> None:
        with suppress(OSError):
            while (entry := line.get())[1]:
                time.sleep(max(0, entry[0] - time.monotonic()))
                sink.sendall(entry[1])
            sink.shutdown(socket.SHUT_WR)

    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    threading.Thread(target=deliver, daemon=True).start()
    with suppress(OSError):
        while data := source.recv(1 << 20):
            line.put((time.monotonic() + delay, data))
    line.put((0, b""))


@contextmanager
def relay(host: str, port: int, delay: float) -> Iterator[None]:
    """Passes what comes to the port at `host` on to the same port at 127.0.0.1."""

    def serve(listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for way in ends, ends[::-1]:
                    threading.Thread(target=carry, args=(*way, delay), daemon=True).start()

    with socket.create_server((host, port)) as listener:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)
