"""Export and import of `lineitem` by ibb and by python-oracledb, in the schema that IBB_BENCH_ORACLE_URL names.

Both connect through a proxy that counts round trips. Against the protocol emulator, only the round trips and the
client CPU time are meaningful.
"""

import os
import select
import socket
import socketserver
import sys
import threading
from dataclasses import replace
from urllib.parse import unquote, urlsplit

import oracledb

from . import comparisons, tpch
from .harness import Benchmark, BenchmarkCase, Command, assert_equal, run_command

ROWS_AT_SCALE_1 = 100_000
CREATE_TABLE_SQL = """CREATE TABLE lineitem (
    l_orderkey NUMBER(18), l_partkey NUMBER(9), l_suppkey NUMBER(9), l_linenumber NUMBER(9), l_quantity NUMBER(15,2),
    l_extendedprice NUMBER(15,2), l_discount NUMBER(15,2), l_tax NUMBER(15,2), l_returnflag CHAR(1),
    l_linestatus CHAR(1), l_shipdate DATE, l_commitdate DATE, l_receiptdate DATE, l_shipinstruct CHAR(25),
    l_shipmode CHAR(10), l_comment VARCHAR2(44))"""
TOTALS_SQL = """SELECT COUNT(*), SUM(l_orderkey), SUM(l_extendedprice), MAX(l_shipdate), SUM(LENGTH(l_comment))
    FROM lineitem"""

PEER_CONNECT_SCRIPT = """
import sys, oracledb, pyarrow, pyarrow.parquet as parquet
connection = oracledb.connect(sys.argv[1])
"""
# `fetch_decimals` is set because the default, floats, is inexact.
PEER_EXPORT_SCRIPT = """
writer = None
for frame in connection.fetch_df_batches("SELECT * FROM lineitem", size=10_000, fetch_decimals=True):
    table = pyarrow.table(frame)
    writer = writer or parquet.ParquetWriter(sys.argv[2], table.schema, compression="zstd")
    writer.write_table(table)
writer.close()
"""
PEER_LOAD_SCRIPT = """
insert = "INSERT INTO lineitem VALUES (" + ", ".join(f":{n}" for n in range(1, 17)) + ")"
with connection.cursor() as cursor:
    for batch in parquet.ParquetFile(sys.argv[2]).iter_batches(10_000):
        cursor.executemany(insert, pyarrow.Table.from_batches([batch]))
connection.commit()
"""


class CountingProxy(socketserver.ThreadingTCPServer):
    """Forwards bytes, and counts a round trip whenever data from the server follows data from the client."""

    daemon_threads = True

    def __init__(self, upstream_address: tuple[str, int]) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.upstream_address = upstream_address
        self.round_trip_count = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        client = request
        with socket.create_connection(self.upstream_address) as server:
            for endpoint in (client, server):
                endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            previous_sender = server
            while True:
                readable_sockets, _, _ = select.select([client, server], [], [])
                sender = readable_sockets[0]
                data = sender.recv(1 << 20)
                if not data:
                    return
                if sender is server and previous_sender is client:
                    self.round_trip_count += 1
                receiver = client if sender is server else server
                receiver.sendall(data)
                previous_sender = sender


def run_counted_comparison(benchmark: Benchmark, proxy: CountingProxy, title: str, cases: list[BenchmarkCase]) -> None:
    """Runs the comparison, then prints the round trips of each case's first round."""
    report_lines: list[str] = []

    def instrument_case(case: BenchmarkCase) -> BenchmarkCase:
        def set_up_and_reset_count() -> None:
            case.setup()
            proxy.round_trip_count = 0

        def record_count_and_verify() -> None:
            report_lines.append(f"  {case.name}: {proxy.round_trip_count} round trips")
            case.verify()

        return replace(case, setup=set_up_and_reset_count, verify=record_count_and_verify)

    benchmark.run_comparison(title, [instrument_case(case) for case in cases])
    print(*report_lines, sep="\n")


def run_suite(benchmark: Benchmark) -> None:
    row_count = round(ROWS_AT_SCALE_1 * benchmark.scale)
    title = f"Oracle, {row_count:,} rows of lineitem"
    if not benchmark.is_selected(title):
        return
    server_url = os.environ.get("IBB_BENCH_ORACLE_URL")
    if not server_url:
        print("\nOracle is skipped: IBB_BENCH_ORACLE_URL is not set")
        return
    parsed_url = urlsplit(server_url)
    proxy = CountingProxy((parsed_url.hostname or "", parsed_url.port or 1521))
    proxy_address = f"127.0.0.1:{proxy.server_address[1]}{parsed_url.path}"
    url = f"oracle://{parsed_url.username}:{parsed_url.password}@{proxy_address}"
    dsn = f"{unquote(parsed_url.username or '')}/{unquote(parsed_url.password or '')}@{proxy_address}"
    parquet_path = benchmark.directory / "out_oracledb.parquet"

    def build_peer_command(script: str) -> Command:
        return [sys.executable, "-c", PEER_CONNECT_SCRIPT + script, dsn, parquet_path]

    with oracledb.connect(dsn) as connection, connection.cursor() as cursor:

        def query_totals() -> object:
            cursor.execute(TOTALS_SQL)
            return cursor.fetchall()

        def build_load_case(name: str, command: Command) -> BenchmarkCase:
            return BenchmarkCase(
                name,
                command,
                setup=lambda: cursor.execute("TRUNCATE TABLE lineitem"),
                verify=lambda: assert_equal(query_totals(), expected_totals),
            )

        cursor.execute(CREATE_TABLE_SQL)
        try:
            sample_directory = tpch.ensure_lineitem_sample(benchmark, row_count, scale=row_count / 2_500_000)
            run_command(benchmark.ibb, "import", sample_directory, url)
            expected_totals = query_totals()

            ibb_export = comparisons.build_ibb_export_case(benchmark, url, row_count, "--table", "lineitem")
            peer_export = BenchmarkCase(
                "python-oracledb to zstd Parquet, no hash",
                build_peer_command(PEER_EXPORT_SCRIPT),
                verify=lambda: assert_equal(comparisons.count_parquet_rows(str(parquet_path)), row_count),
                output_path=parquet_path,
            )
            run_counted_comparison(benchmark, proxy, f"{title}: export", [ibb_export, peer_export])

            # Each load reads the output of the matching export.
            bundle = str(ibb_export.output_path)
            load_cases = [
                build_load_case("ibb import", [benchmark.ibb, "import", bundle, url, "--allow-origin"]),
                build_load_case("python-oracledb executemany from Arrow", build_peer_command(PEER_LOAD_SCRIPT)),
            ]
            run_counted_comparison(benchmark, proxy, f"{title}: load", load_cases)
        finally:
            cursor.execute("DROP TABLE lineitem")
