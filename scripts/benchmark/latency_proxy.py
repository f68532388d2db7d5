"""A loopback TCP proxy that adds latency without limiting bandwidth."""

import queue
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


def forward_with_delay(source: socket.socket, destination: socket.socket, delay_seconds: float) -> None:
    # Each entry is a delivery time and a chunk. None marks the end of the stream.
    pending_chunks: queue.Queue[tuple[float, bytes] | None] = queue.Queue()

    def deliver_chunks() -> None:
        with suppress(OSError):
            while entry := pending_chunks.get():
                delivery_time, chunk = entry
                time.sleep(max(0, delivery_time - time.monotonic()))
                destination.sendall(chunk)
            destination.shutdown(socket.SHUT_WR)

    destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=deliver_chunks, daemon=True).start()
    with suppress(OSError):
        while chunk := source.recv(1 << 18):
            pending_chunks.put((time.monotonic() + delay_seconds, chunk))
    pending_chunks.put(None)


@contextmanager
def start_latency_proxy(url: str, round_trip_seconds: float) -> Iterator[str]:
    """Yields `url` with the proxy's host and port in place of the server's."""
    parsed_url = urlsplit(url)
    delay_seconds = round_trip_seconds / 2

    def accept_connections(listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                server = socket.create_connection((parsed_url.hostname, parsed_url.port or 5432))
                threading.Thread(target=forward_with_delay, args=(client, server, delay_seconds), daemon=True).start()
                threading.Thread(target=forward_with_delay, args=(server, client, delay_seconds), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept_connections, args=(listener,), daemon=True).start()
        user_info = parsed_url.netloc.rpartition("@")[0]
        _, proxy_port = listener.getsockname()
        yield parsed_url._replace(netloc=f"{user_info}@127.0.0.1:{proxy_port}").geturl()
