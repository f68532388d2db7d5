"""Export and import of TPC-H, on PostgreSQL and SQLite."""

from . import comparisons, tpch
from .harness import Benchmark, BenchmarkCase, Command, assert_equal, build_shell_command, run_command, run_psql

MIDDLE_PAGES_SQL = f"SELECT relname, relpages / 2 FROM {comparisons.USER_TABLES}"
SQLITE_TOTALS_SQL = """SELECT count(*), sum(l_orderkey), round(sum(l_extendedprice)), max(l_shipdate),
    sum(length(l_comment)) FROM lineitem"""


def run_suite(benchmark: Benchmark) -> None:
    if benchmark.is_selected(title := "Export from PostgreSQL"):
        url = tpch.ensure_postgres_database(benchmark)
        comparisons.run_export_comparison(benchmark, title, url, build_binary_copy_case(url))
    if benchmark.is_selected(title := "Refresh into PostgreSQL"):
        comparisons.run_refresh_comparison(benchmark, title, tpch.ensure_postgres_database(benchmark))
    if benchmark.is_selected(title := "Export lineitem from SQLite"):
        measure_sqlite_export(benchmark, title)
    if benchmark.is_selected(title := "Load lineitem into SQLite"):
        measure_sqlite_load(benchmark, title)


def build_binary_copy_case(url: str) -> BenchmarkCase:
    """The lower bound of an export: two connections each copy half of every table to /dev/null."""
    middle_pages = [line.split("|") for line in run_psql(url, MIDDLE_PAGES_SQL).splitlines()]

    def build_copy_script(operator: str) -> str:
        statements = " ".join(
            f"COPY (SELECT * FROM {table} WHERE ctid {operator} '({page},0)') TO STDOUT (FORMAT binary);"
            for table, page in middle_pages
        )
        return f'psql -Xq {url} -c "{statements}" >/dev/null'

    script = f"{build_copy_script('<')} & {build_copy_script('>=')}; wait $!"
    return BenchmarkCase("lower bound: binary COPY to /dev/null", build_shell_command(script))


def measure_sqlite_export(benchmark: Benchmark, title: str) -> None:
    source_path = tpch.ensure_sqlite_database(benchmark)
    row_count = int(run_command("sqlite3", source_path, "SELECT count(*) FROM lineitem"))
    duckdb_directory = benchmark.directory / "out_duckdb"
    cases = [
        comparisons.build_ibb_export_case(benchmark, f"sqlite:{source_path}", row_count, "--table", "lineitem"),
        comparisons.build_duckdb_export_case(str(source_path), "sqlite", ["lineitem"], duckdb_directory, row_count),
    ]
    benchmark.run_comparison(title, cases)


def measure_sqlite_load(benchmark: Benchmark, title: str) -> None:
    target_path = benchmark.directory / "out.db"
    bundle = tpch.ensure_bundle(benchmark)
    expected_totals = run_command("sqlite3", tpch.ensure_sqlite_database(benchmark), SQLITE_TOTALS_SQL)

    def build_case(name: str, command: Command) -> BenchmarkCase:
        return BenchmarkCase(
            name,
            command,
            setup=lambda: tpch.create_sqlite_tables(target_path),
            verify=lambda: assert_equal(run_command("sqlite3", target_path, SQLITE_TOTALS_SQL), expected_totals),
            output_path=target_path,
        )

    cases = [
        build_case("ibb import", [benchmark.ibb, "import", bundle, f"sqlite:{target_path}", "--table", "lineitem"]),
        build_case("sqlite3 .import, journal off", tpch.build_sqlite_load_command(benchmark, target_path)),
    ]
    benchmark.run_comparison(title, cases)
