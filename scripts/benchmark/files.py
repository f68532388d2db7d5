"""Export and import of TPC-H as CSV files, on PostgreSQL."""

from pathlib import Path

import duckdb

from . import comparisons, tpch
from .harness import Benchmark, BenchmarkCase, Command, assert_equal, build_duckdb_command, build_psql_command, run_psql

TOTALS_SELECT = "SELECT count(*) || ' ' || sum(l_orderkey) || ' ' || sum(length(l_comment))"


def run_suite(benchmark: Benchmark) -> None:
    if benchmark.is_selected(title := "Export lineitem as CSV"):
        measure_csv_export(benchmark, title)
    if benchmark.is_selected(title := "Import lineitem from CSV, with no keys"):
        measure_csv_import(benchmark, title, ["lineitem"], with_keys=False)
    if benchmark.is_selected(title := "Import every table from CSV, with keys"):
        measure_csv_import(benchmark, title, tpch.TABLES, with_keys=True)


def measure_csv_export(benchmark: Benchmark, title: str) -> None:
    """Unlike its peers, ibb also hashes every row and fsyncs its files."""
    url = tpch.ensure_postgres_database(benchmark)
    bundle = benchmark.directory / "out_ibb"
    csv_path = benchmark.directory / "out.csv"
    expected_totals = run_psql(url, f"{TOTALS_SELECT} FROM lineitem")

    def verify_totals(file_pattern: str | Path) -> None:
        [(totals,)] = duckdb.execute(f"{TOTALS_SELECT} FROM read_csv(?)", [str(file_pattern)]).fetchall()
        assert_equal(totals, expected_totals)

    def build_peer_case(name: str, command: Command) -> BenchmarkCase:
        return BenchmarkCase(name, command, verify=lambda: verify_totals(csv_path), output_path=csv_path)

    duckdb_statements = [
        "SET preserve_insertion_order = false",
        f"ATTACH '{url}' AS s (TYPE postgres, READ_ONLY)",
        f"COPY s.lineitem TO '{csv_path}'",
    ]
    cases = [
        BenchmarkCase(
            "ibb export --format csv",
            [benchmark.ibb, "export", url, bundle, "--table", "lineitem", "--format", "csv"],
            verify=lambda: verify_totals(f"{bundle}/data/*/*/*.csv"),
            output_path=bundle,
        ),
        build_peer_case("DuckDB", build_duckdb_command(";".join(duckdb_statements), "postgres")),
        build_peer_case(
            r"psql \copy", build_psql_command(url, rf"\copy lineitem TO '{csv_path}' (FORMAT csv, HEADER)")
        ),
    ]
    benchmark.run_comparison(title, cases)


def measure_csv_import(benchmark: Benchmark, title: str, tables: list[str], with_keys: bool) -> None:
    """Every case ends with the same rows, keys and statistics. The peers add the keys last, which is fastest."""
    csv_directory = tpch.ensure_csv_directory(benchmark)
    reference_url = tpch.ensure_postgres_database(benchmark)
    target_url = benchmark.get_database_url("loaded")
    checksum_queries = [f"SELECT count(*), sum(hashtextextended(t::text, 0)) FROM {table} t" for table in tables]
    checksums_sql = " UNION ALL ".join(checksum_queries) + " ORDER BY 1"
    expected_checksums = run_psql(reference_url, checksums_sql)
    # DuckDB's postgres_execute accepts one statement at a time.
    key_statements = tpch.KEYS_SQL.rstrip(";\n").split(";") if with_keys else []

    def create_tables(*extra_statements: str) -> None:
        run_psql(benchmark.recreate_database("loaded"), tpch.TABLES_SQL, *extra_statements, "CHECKPOINT")

    def verify_target() -> None:
        assert_equal(run_psql(target_url, checksums_sql), expected_checksums)
        if with_keys:
            assert_equal(comparisons.compute_fingerprint(target_url), comparisons.compute_fingerprint(reference_url))

    post_load_statements = [*key_statements, f"ANALYZE {', '.join(tables)}"]
    psql_statements = [
        *(rf"\copy {table} FROM '{csv_directory}/{table}.csv' (FORMAT csv, HEADER)" for table in tables),
        *post_load_statements,
    ]
    duckdb_statements = [
        "SET preserve_insertion_order = false",
        f"ATTACH '{target_url}' AS s (TYPE postgres)",
        *(f"COPY s.{table} FROM '{csv_directory}/{table}.csv' (HEADER)" for table in tables),
        *(f"CALL postgres_execute('s', $${sql}$$)" for sql in post_load_statements),
    ]
    source_path = csv_directory if with_keys else csv_directory / f"{tables[0]}.csv"
    import_command: Command = [benchmark.ibb, "import", source_path, target_url]
    duckdb_command = build_duckdb_command(";".join(duckdb_statements), "postgres")
    cases = [
        BenchmarkCase("ibb import", import_command, lambda: create_tables(*key_statements), verify_target),
        BenchmarkCase("DuckDB", duckdb_command, create_tables, verify_target),
        BenchmarkCase(r"psql \copy", build_psql_command(target_url, *psql_statements), create_tables, verify_target),
    ]
    benchmark.run_comparison(title, cases)
    run_psql(benchmark.admin_url, "DROP DATABASE loaded")
