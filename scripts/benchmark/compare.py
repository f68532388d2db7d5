"""Comparison of TPC-H with a copy in which 1% of the rows changed, and incremental import of those changes."""

import json
import sys
from pathlib import Path

import duckdb

from . import comparisons, tpch
from .comparisons import JOB_COUNT
from .harness import Benchmark, BenchmarkCase, Command, assert_equal, build_duckdb_command, run_command, run_psql

# Of each 1,000 orders, with their line items, 6 are updated, 2 are deleted and 2 are copied under new keys.
MODIFY_ROWS_SQL = """
CREATE TEMP TABLE sample AS SELECT o_orderkey AS key, abs(hashint8(o_orderkey) % 1000) AS bucket FROM orders;
DELETE FROM sample WHERE bucket >= 10;
ANALYZE sample;
CREATE TEMP TABLE new_orders AS SELECT orders.* FROM orders JOIN sample ON key = o_orderkey WHERE bucket >= 8;
CREATE TEMP TABLE new_lines AS SELECT lineitem.* FROM lineitem JOIN sample ON key = l_orderkey WHERE bucket >= 8;
UPDATE new_orders SET o_orderkey = o_orderkey + 1000000000;
UPDATE new_lines SET l_orderkey = l_orderkey + 1000000000;
INSERT INTO orders TABLE new_orders;
INSERT INTO lineitem TABLE new_lines;
UPDATE orders SET o_totalprice = o_totalprice + 1 FROM sample WHERE key = o_orderkey AND bucket < 6;
UPDATE lineitem SET l_quantity = l_quantity + 1 FROM sample WHERE key = l_orderkey AND bucket < 6;
DELETE FROM lineitem USING sample WHERE key = l_orderkey AND bucket IN (6, 7);
DELETE FROM orders USING sample WHERE key = o_orderkey AND bucket IN (6, 7);
UPDATE partsupp SET ps_availqty = ps_availqty + 1 WHERE hashint8(ps_partkey) % 100 = 0;
UPDATE part SET p_size = p_size + 1 WHERE hashint8(p_partkey) % 100 = 0;
UPDATE customer SET c_acctbal = c_acctbal + 1 WHERE hashint8(c_custkey) % 100 = 0;
"""
# In the order of the columns of COUNT_CHANGES_SQL.
CHANGE_KINDS = ["inserted", "updated", "deleted"]
COUNT_CHANGES_SQL = """
SELECT count(*) FILTER (o.row_hash IS NULL), count(*) FILTER (o.row_hash <> n.row_hash),
    count(*) FILTER (n.row_hash IS NULL)
FROM '{old_directory}/lineitem.parquet' o
FULL JOIN '{new_directory}/lineitem.parquet' n USING (l_orderkey, l_linenumber)
"""
DIFFERENCES_EXIT_CODE = 1


def run_suite(benchmark: Benchmark) -> None:
    if benchmark.is_selected(title := "Compare two bundles of lineitem"):
        measure_bundle_compare(benchmark, title)
    if benchmark.is_selected(title := "Compare lineitem in two live databases"):
        measure_database_compare(benchmark, title)
    if benchmark.is_selected(title := "Bring PostgreSQL up to date"):
        measure_incremental_import(benchmark, title)


def clone_tpch_database(benchmark: Benchmark, database: str) -> str:
    tpch.ensure_postgres_database(benchmark)
    create_sql = f"CREATE DATABASE {database} TEMPLATE {tpch.get_dataset_name(benchmark)} STRATEGY file_copy"
    run_psql(benchmark.admin_url, f"DROP DATABASE IF EXISTS {database} WITH (FORCE)", create_sql)
    return benchmark.get_database_url(database)


def ensure_changed_database(benchmark: Benchmark) -> str:
    database = f"{tpch.get_dataset_name(benchmark)}_changed"

    def create_database(_: Path) -> None:
        run_psql(clone_tpch_database(benchmark, database), MODIFY_ROWS_SQL, "VACUUM ANALYZE", "CHECKPOINT")

    benchmark.ensure_input(f"{database}_postgres", create_database)
    return benchmark.get_database_url(database)


def ensure_changed_bundle(benchmark: Benchmark) -> Path:
    name = f"{tpch.get_dataset_name(benchmark)}_changed_bundle"
    return benchmark.ensure_bundle(name, ensure_changed_database(benchmark))


def ensure_hashed_parquet(benchmark: Benchmark, url: str) -> Path:
    def export_lineitem(directory: Path) -> None:
        case = comparisons.build_duckdb_export_case(url, "postgres", ["lineitem"], directory, expected_row_count=0)
        case.setup()
        run_command(*case.command)

    database = url.rpartition("/")[2]
    return benchmark.ensure_input(f"{database}_hashed", export_lineitem)


def build_count_changes_sql(benchmark: Benchmark) -> str:
    return COUNT_CHANGES_SQL.format(
        old_directory=ensure_hashed_parquet(benchmark, tpch.ensure_postgres_database(benchmark)),
        new_directory=ensure_hashed_parquet(benchmark, ensure_changed_database(benchmark)),
    )


def build_ibb_compare_case(benchmark: Benchmark, old_input: str | Path, new_input: str | Path) -> BenchmarkCase:
    """The case verifies its change counts against DuckDB's."""
    command: Command = [benchmark.ibb, "compare", old_input, new_input, "--table", "lineitem"]

    def verify_counts() -> None:
        report = json.loads(run_command(*command, "--json", exit_codes=(DIFFERENCES_EXIT_CODE,)))
        actual_counts = tuple(report["tables"][0][kind] for kind in CHANGE_KINDS)
        query = build_count_changes_sql(benchmark)
        # A separate connection releases the join's memory before the next round.
        with duckdb.connect() as connection:
            connection.execute("SET enable_progress_bar = false")
            [expected_counts] = connection.execute(query).fetchall()
        assert_equal(actual_counts, expected_counts)

    return BenchmarkCase("ibb compare", command, verify=verify_counts, expected_exit_code=DIFFERENCES_EXIT_CODE)


def measure_bundle_compare(benchmark: Benchmark, title: str) -> None:
    cases = [
        build_ibb_compare_case(benchmark, tpch.ensure_bundle(benchmark), ensure_changed_bundle(benchmark)),
        BenchmarkCase("DuckDB, a join of hashed Parquet", build_duckdb_command(build_count_changes_sql(benchmark))),
    ]
    benchmark.run_comparison(title, cases)


def install_reladiff(venv_directory: Path) -> None:
    run_command(sys.executable, "-m", "venv", venv_directory)
    run_command(venv_directory / "bin/pip", "install", "--quiet", "reladiff==0.6.0", "psycopg2-binary")


def measure_database_compare(benchmark: Benchmark, title: str) -> None:
    old_url = tpch.ensure_postgres_database(benchmark)
    new_url = ensure_changed_database(benchmark)
    reladiff_command: list[str | Path] = [benchmark.ensure_input("reladiff", install_reladiff) / "bin/reladiff"]
    for url in (old_url, new_url):
        reladiff_command += [url.replace("postgres:", "postgresql:", 1), "lineitem"]
    reladiff_command += ["-k", "l_orderkey", "-k", "l_linenumber", "-c", "%", "-j", str(JOB_COUNT), "--stats"]
    cases = [build_ibb_compare_case(benchmark, old_url, new_url), BenchmarkCase("reladiff", reladiff_command)]
    benchmark.run_comparison(title, cases)


def measure_incremental_import(benchmark: Benchmark, title: str) -> None:
    """ibb starts from the old rows and their import record. pg_restore starts from an empty database."""
    dataset_name = tpch.get_dataset_name(benchmark)
    changed_url = ensure_changed_database(benchmark)
    old_bundle = tpch.ensure_bundle(benchmark)
    new_bundle = ensure_changed_bundle(benchmark)
    delta = benchmark.ensure_input(
        f"{dataset_name}_delta",
        lambda directory: run_command(benchmark.ibb, "delta", old_bundle, new_bundle, directory),
    )
    archive = comparisons.ensure_dump(benchmark, f"{dataset_name}_changed_dump", changed_url)
    target_url = benchmark.get_database_url("outdated")
    expected_fingerprint = comparisons.compute_fingerprint(changed_url)

    def load_old_rows() -> None:
        run_command(benchmark.ibb, "import", old_bundle, clone_tpch_database(benchmark, "outdated"), "--mode", "sync")
        run_psql(target_url, "CHECKPOINT")

    def create_empty_database() -> None:
        run_psql(benchmark.recreate_database("outdated"), "CHECKPOINT")

    def verify_target() -> None:
        assert_equal(comparisons.compute_fingerprint(target_url), expected_fingerprint)

    delta_command: Command = [benchmark.ibb, "import", delta, target_url]
    sync_command: Command = [benchmark.ibb, "import", new_bundle, target_url, "--mode", "sync"]
    restore_command: Command = ["pg_restore", f"-j{JOB_COUNT}", "-d", target_url, archive]
    cases = [
        BenchmarkCase("ibb import, of a delta", delta_command, load_old_rows, verify_target),
        BenchmarkCase("ibb import --mode sync", sync_command, load_old_rows, verify_target),
        BenchmarkCase(f"pg_restore -j{JOB_COUNT}", restore_command, create_empty_database, verify_target),
    ]
    benchmark.run_comparison(title, cases)
    run_psql(benchmark.admin_url, "DROP DATABASE outdated")
