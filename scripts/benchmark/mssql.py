"""Export and import of a million rows of `lineitem`, on the SQL Server that IBB_BENCH_MSSQL_URL names."""

import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

from . import comparisons, tpch
from .harness import Benchmark, BenchmarkCase, assert_equal, run_command

ROW_COUNT = 1_000_000
DATABASE = "ibb_bench"
CREATE_TABLE_SQL = """CREATE TABLE lineitem (
    l_orderkey bigint NOT NULL, l_partkey int NOT NULL, l_suppkey int NOT NULL, l_linenumber int NOT NULL,
    l_quantity decimal(15,2) NOT NULL, l_extendedprice decimal(15,2) NOT NULL, l_discount decimal(15,2) NOT NULL,
    l_tax decimal(15,2) NOT NULL, l_returnflag char(1) NOT NULL, l_linestatus char(1) NOT NULL, l_shipdate date NOT NULL,
    l_commitdate date NOT NULL, l_receiptdate date NOT NULL, l_shipinstruct char(25) NOT NULL,
    l_shipmode char(10) NOT NULL, l_comment varchar(44) NOT NULL)"""
TOTALS_SQL = """SELECT CAST(CONCAT(COUNT(*), ' ', SUM(l_orderkey), ' ', SUM(l_extendedprice), ' ', MAX(l_shipdate), ' ',
    SUM(LEN(l_comment))) AS varchar(200)) FROM lineitem"""
# freebcp reads without a snapshot too, and the database then needs no snapshot isolation.
NO_SNAPSHOT_FLAGS = ["--consistency", "none"]
EXPORT_TITLE = "Export lineitem from SQL Server"
LOAD_TITLE = "Load lineitem into SQL Server"


class SqlServer:
    def __init__(self, url: str, batch_path: Path) -> None:
        parsed_url = urlsplit(url)
        address = f"{parsed_url.hostname}:{parsed_url.port or 1433}"
        user = unquote(parsed_url.username or "")
        password = unquote(parsed_url.password or "")
        self.url = parsed_url._replace(path=DATABASE).geturl()
        self.login_flags = ["-S", address, "-U", user, "-P", password]
        self.batch_path = batch_path

    def execute_batch(self, database: str, batch: str) -> str:
        self.batch_path.write_text(batch)
        return run_command("bsqldb", *self.login_flags, "-D", database, "-q", "-i", self.batch_path)


def measure_export(benchmark: Benchmark, title: str, server: SqlServer, row_count: int) -> None:
    output_path = benchmark.directory / "out_freebcp"
    cases = [
        comparisons.build_ibb_export_case(benchmark, server.url, row_count, *NO_SNAPSHOT_FLAGS),
        BenchmarkCase(
            "freebcp out -c",
            ["freebcp", "lineitem", "out", output_path, "-c", *server.login_flags, "-D", DATABASE],
            verify=lambda: assert_equal(output_path.read_bytes().count(b"\n"), row_count),
            output_path=output_path,
        ),
    ]
    benchmark.run_comparison(title, cases)


def measure_load(benchmark: Benchmark, title: str, server: SqlServer) -> None:
    expected_totals = server.execute_batch(DATABASE, TOTALS_SQL)
    bundle = benchmark.directory / "out_mssql"
    run_command(benchmark.ibb, "export", server.url, bundle, "--overwrite", *NO_SNAPSHOT_FLAGS)
    case = BenchmarkCase(
        "ibb import --mode replace",
        [benchmark.ibb, "import", bundle, server.url, "--mode", "replace", "--allow-origin"],
        verify=lambda: assert_equal(server.execute_batch(DATABASE, TOTALS_SQL), expected_totals),
    )
    benchmark.run_comparison(title, [case])


def run_suite(benchmark: Benchmark) -> None:
    if not (benchmark.is_selected(EXPORT_TITLE) or benchmark.is_selected(LOAD_TITLE)):
        return
    url = os.environ.get("IBB_BENCH_MSSQL_URL")
    if not url:
        print("\nSQL Server is skipped: IBB_BENCH_MSSQL_URL is not set")
        return
    server = SqlServer(url, benchmark.directory / "batch.sql")
    server.execute_batch("master", f"CREATE DATABASE {DATABASE}")
    try:
        server.execute_batch(DATABASE, CREATE_TABLE_SQL)
        run_command(benchmark.ibb, "import", tpch.ensure_lineitem_sample(benchmark, ROW_COUNT, scale=0.2), server.url)
        measure_export(benchmark, EXPORT_TITLE, server, ROW_COUNT)
        measure_load(benchmark, LOAD_TITLE, server)

        # A second table size separates the per-row cost from the fixed cost of reading the catalog.
        server.execute_batch(DATABASE, "INSERT INTO lineitem SELECT * FROM lineitem; " * 2)
        measure_export(benchmark, f"{EXPORT_TITLE}, with four times the rows", server, 4 * ROW_COUNT)
    finally:
        server.execute_batch("master", f"DROP DATABASE {DATABASE}")
