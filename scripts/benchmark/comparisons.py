"""The export and refresh comparisons, for any PostgreSQL database."""

import os
import re
from pathlib import Path

import duckdb

from .harness import (
    Benchmark,
    BenchmarkCase,
    assert_equal,
    build_duckdb_command,
    build_shell_command,
    run_command,
    run_psql,
)

JOB_COUNT = max(2, min(8, os.cpu_count() or 2))
USER_TABLES = "pg_class WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace AND relname !~ '^_ibb'"
CONSTRAINTS_SQL = """SELECT conname, convalidated FROM pg_constraint
    WHERE connamespace = 'public'::regnamespace AND conname !~ '^_ibb' ORDER BY 1"""
INDEXES_SQL = "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' AND tablename !~ '^_ibb' ORDER BY 1"


def build_pg_dump_case(url: str, output_directory: Path) -> BenchmarkCase:
    """zstd requires pg_dump 16 or later. IBB_BENCH_PG_BIN names its directory if the one on PATH is older."""
    pg_dump = str(Path(os.environ.get("IBB_BENCH_PG_BIN", "")) / "pg_dump")
    version = run_command(pg_dump, "--version").split()[2]
    major_version = int(version.partition(".")[0])
    compression = "zstd:1" if major_version >= 16 else "1"
    return BenchmarkCase(
        f"pg_dump {major_version} -Fd -j{JOB_COUNT} -Z {compression}",
        [pg_dump, "-Fd", f"-j{JOB_COUNT}", "-Z", compression, "-f", output_directory, url],
        output_path=output_directory,
    )


def ensure_dump(benchmark: Benchmark, name: str, url: str) -> Path:
    """Returns an uncompressed directory-format archive of `url`, as input for pg_restore."""
    return benchmark.ensure_input(
        name, lambda directory: run_command("pg_dump", "-Fd", f"-j{JOB_COUNT}", "-Z0", "-f", directory, url)
    )


def list_tables(url: str) -> list[str]:
    return run_psql(url, f"SELECT relname FROM {USER_TABLES} ORDER BY relpages DESC, 1").split()


def count_parquet_rows(file_pattern: str) -> int:
    [(row_count,)] = duckdb.execute("SELECT sum(num_rows) FROM parquet_file_metadata(?)", [file_pattern]).fetchall()
    return int(row_count)


def query_each_table(url: str, select_clause: str) -> str:
    """Runs `select_clause` on every table, under the alias `t`, and returns the results as XML."""
    query = f"format('{select_clause} FROM %I t', relname)"
    return run_psql(url, f"SELECT query_to_xml({query}, false, true, '') FROM {USER_TABLES} ORDER BY relname")


def count_database_rows(url: str) -> int:
    results = query_each_table(url, "SELECT count(*)")
    return sum(int(row_count) for row_count in re.findall(r"<count>(\d+)</count>", results))


def compute_fingerprint(url: str) -> str:
    """Returns each table's row count and checksum, and all constraints and indexes, as the server reports them."""
    checksums = query_each_table(url, "SELECT count(*), sum(hashtextextended(t::text, 0))")
    return checksums + run_psql(url, CONSTRAINTS_SQL, INDEXES_SQL)


def build_duckdb_export_case(
    source: str, scanner: str, tables: list[str], output_directory: Path, expected_row_count: int
) -> BenchmarkCase:
    statements = ["SET preserve_insertion_order = false", f"ATTACH '{source}' AS s (TYPE {scanner}, READ_ONLY)"]
    for table in tables:
        query = f"SELECT *, unhex(md5(concat_ws(chr(31), *COLUMNS(*)))) AS row_hash FROM s.{table}"
        statements.append(f"COPY ({query}) TO '{output_directory}/{table}.parquet' (COMPRESSION zstd)")
    script_path = output_directory.with_suffix(".sql")
    script_path.write_text(";\n".join(statements))
    return BenchmarkCase(
        "DuckDB with a row hash",
        build_duckdb_command(script_path, scanner),
        setup=output_directory.mkdir,
        verify=lambda: assert_equal(count_parquet_rows(f"{output_directory}/*.parquet"), expected_row_count),
        output_path=output_directory,
    )


def build_ibb_export_case(benchmark: Benchmark, source_url: str, expected_row_count: int, *flags: str) -> BenchmarkCase:
    output_directory = benchmark.directory / "out_ibb"

    def verify_bundle() -> None:
        run_command(benchmark.ibb, "verify", output_directory)
        assert_equal(count_parquet_rows(f"{output_directory}/data/*/*/*.parquet"), expected_row_count)

    return BenchmarkCase(
        " ".join(["ibb export", *flags]),
        [benchmark.ibb, "export", source_url, output_directory, *flags],
        verify=verify_bundle,
        output_path=output_directory,
    )


def run_export_comparison(
    benchmark: Benchmark, title: str, url: str, *extra_cases: BenchmarkCase, proxy_url: str = ""
) -> None:
    """If `proxy_url` is set, the timed commands connect to it instead of `url`."""
    row_count = count_database_rows(url)
    timed_url = proxy_url or url
    cases = [
        build_ibb_export_case(benchmark, timed_url, row_count),
        build_duckdb_export_case(
            timed_url, "postgres", list_tables(url), benchmark.directory / "out_duckdb", row_count
        ),
        build_pg_dump_case(timed_url, benchmark.directory / "out_dump"),
        *extra_cases,
    ]
    benchmark.run_comparison(title, cases)


def run_refresh_comparison(benchmark: Benchmark, title: str, url: str, proxy_url: str = "") -> None:
    """ibb loads into empty tables with keys and indexes. pg_restore starts from an empty database."""
    source_database = url.rpartition("/")[2]
    bundle = benchmark.ensure_bundle(f"{source_database}_bundle", url)
    archive = ensure_dump(benchmark, f"{source_database}_dump", url)
    expected_fingerprint = compute_fingerprint(url)
    target_url = benchmark.get_database_url("refreshed")
    timed_url = f"{proxy_url.rpartition('/')[0]}/refreshed" if proxy_url else target_url

    def create_empty_database() -> None:
        run_psql(benchmark.recreate_database("refreshed"), "CHECKPOINT")

    def create_schema() -> None:
        run_command("pg_restore", "--schema-only", "-d", benchmark.recreate_database("refreshed"), archive)
        run_psql(target_url, "CHECKPOINT")

    def verify_target() -> None:
        assert_equal(compute_fingerprint(target_url), expected_fingerprint)

    import_command: list[str | Path] = [benchmark.ibb, "import", bundle, timed_url, "--mode", "replace"]
    restore_command = build_shell_command(
        f"pg_restore -j{JOB_COUNT} -d {timed_url} {archive}; psql -Xq {timed_url} -c ANALYZE"
    )
    cases = [
        BenchmarkCase("ibb import --mode replace", import_command, create_schema, verify_target),
        BenchmarkCase(f"pg_restore -j{JOB_COUNT}, then ANALYZE", restore_command, create_empty_database, verify_target),
    ]
    benchmark.run_comparison(title, cases)
    run_psql(benchmark.admin_url, "DROP DATABASE refreshed")
