"""The downtime that readers see during a swap of three PostgreSQL databases."""

import socket
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from urllib.parse import urlsplit

from .harness import Benchmark, assert_equal, remove_paths, run_command, run_psql

DATABASE_COUNT = 3
READERS_PER_DATABASE = 2

# From PostgreSQL's wire protocol.
PROTOCOL_VERSION = 3 << 16
QUERY = b"Q"
DATA_ROW = b"D"
READY_FOR_QUERY = b"Z"
# A DataRow starts with a 2-byte column count and the first value's 4-byte length.
FIRST_VALUE_OFFSET = 6


@dataclass
class Response:
    request_time: float
    response_time: float
    data_version: int


def add_length_prefix(body: bytes) -> bytes:
    return struct.pack("!i", len(body) + 4) + body


def poll_data_version(url: str, responses: list[Response], stop_event: threading.Event) -> None:
    """Queries in a loop, and reconnects after a disconnection. Requires `trust` authentication."""
    parsed_url = urlsplit(url)
    address = (parsed_url.hostname, parsed_url.port or 5432)
    parameters = f"user\0{parsed_url.username}\0database\0{parsed_url.path[1:]}\0\0".encode()
    startup_message = add_length_prefix(struct.pack("!i", PROTOCOL_VERSION) + parameters)
    query_message = QUERY + add_length_prefix(b"SELECT version FROM data_version\0")
    while not stop_event.is_set():
        with suppress(OSError, struct.error), socket.create_connection(address) as connection:
            connection.sendall(startup_message)
            stream = connection.makefile("rb")
            request_time = time.monotonic()
            while not stop_event.is_set():
                message_type, length = struct.unpack("!ci", stream.read(5))
                body = stream.read(length - 4)
                if message_type == DATA_ROW:
                    responses.append(Response(request_time, time.monotonic(), int(body[FIRST_VALUE_OFFSET:])))
                elif message_type == READY_FOR_QUERY:
                    time.sleep(0.002)
                    request_time = time.monotonic()
                    connection.sendall(query_message)


def swap_while_polling(benchmark: Benchmark, target_urls: list[str]) -> list[list[Response]]:
    """Runs `ibb swap`, and returns the responses that each reader received."""
    stop_event = threading.Event()
    response_logs = []
    readers = []
    for url in target_urls * READERS_PER_DATABASE:
        responses: list[Response] = []
        reader = threading.Thread(target=poll_data_version, args=(url, responses, stop_event), daemon=True)
        reader.start()
        response_logs.append(responses)
        readers.append(reader)
    time.sleep(0.5)
    run_command(benchmark.ibb, "swap", *target_urls)
    time.sleep(0.5)
    stop_event.set()
    for reader in readers:
        reader.join()
    return response_logs


def verify_atomic_cutover(response_logs: list[list[Response]], new_version: int) -> None:
    """Checks that no request returned the old version if it was sent after any reader received the new one."""
    old_version = new_version - 1
    for log in response_logs:
        assert_equal(log[0].data_version, old_version)
        assert_equal(log[-1].data_version, new_version)
    responses = [response for log in response_logs for response in log]
    last_old_request = max(response.request_time for response in responses if response.data_version == old_version)
    first_new_response = min(response.response_time for response in responses if response.data_version == new_version)
    assert_equal(last_old_request < first_new_response, True)


def run_suite(benchmark: Benchmark) -> None:
    title = "Swap three PostgreSQL databases under two readers each"
    if not benchmark.is_selected(title):
        return
    bundle = benchmark.directory / "out_ibb"
    source_url = benchmark.recreate_database("swap_source")
    target_urls = []
    for index in range(DATABASE_COUNT):
        run_psql(benchmark.admin_url, f"DROP DATABASE IF EXISTS mart{index}_load")
        target_urls.append(benchmark.recreate_database(f"mart{index}"))
    for url in [source_url, *target_urls]:
        run_psql(url, "CREATE TABLE data_version (version int)", "INSERT INTO data_version VALUES (0)")

    print(f"\n{title}")
    for version in range(1, benchmark.round_count + 1):
        run_psql(source_url, f"UPDATE data_version SET version = {version}")
        remove_paths(bundle)
        run_command(benchmark.ibb, "export", source_url, bundle)
        run_command(benchmark.ibb, "import", bundle, *target_urls, "--stage")
        response_logs = swap_while_polling(benchmark, target_urls)
        verify_atomic_cutover(response_logs, version)
        max_gap_seconds = max(
            later.response_time - earlier.response_time for log in response_logs for earlier, later in pairwise(log)
        )
        print(f"  longest wait {max_gap_seconds:.2f} s; no reader saw the old version after another saw the new one")
