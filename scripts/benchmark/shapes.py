"""Export and refresh of data sets that differ from TPC-H in table count, width or types, on PostgreSQL."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from . import comparisons
from .harness import Benchmark, run_command, run_psql
from .latency_proxy import start_latency_proxy


def generate_tiny_tables_sql(table_count: int) -> Iterator[str]:
    """Table `i` has 20 rows, and foreign keys to the tables `i - 1` and `i // 2`."""
    for index in range(table_count):
        key_columns = f"near int REFERENCES t{max(index - 1, 0)}, far int REFERENCES t{index // 2}"
        yield (
            f"CREATE TABLE t{index} (id int PRIMARY KEY, {key_columns}, name varchar(40), amount numeric(9, 2));"
            f"INSERT INTO t{index} SELECT n, n, 21 - n, md5(n || '{index}'), n * 1.25 FROM generate_series(1, 20) n"
        )


def build_table_sql(table: str, select_list: str, row_count: int, with_primary_key: bool = True) -> str:
    primary_key_sql = f"ALTER TABLE {table} ADD PRIMARY KEY (id)" if with_primary_key else ""
    return f"CREATE TABLE {table} AS SELECT {select_list} FROM generate_series(1, {row_count}) n; {primary_key_sql}"


def build_value_expression(column_index: int) -> str:
    """Cycles through integer, text, decimal and date columns."""
    expressions = [
        f"(n::bigint * {column_index} % 100003)::int",
        f"left(md5((n + {column_index})::text), 6)",
        f"(n % 997 * {column_index} / 100.0)::numeric(9, 2)",
        f"date '2000-01-01' + (n + {column_index}) % 9000",
    ]
    return expressions[column_index % len(expressions)]


WIDE_COLUMNS = ", ".join(f"{build_value_expression(index)} AS c{index}" for index in range(999))
SPARSE_COLUMNS = ", ".join(
    f"CASE WHEN (n + {index}) % 31 = 0 THEN {build_value_expression(index)} END AS c{index}" for index in range(80)
)
WORD_ARRAY = "(ARRAY['größer', 'données', 'строка', 'δεδομένα', '数据库', 'テーブル', 'بيانات', 'पंक्ति', '🙂', 'plain'])"
LONG_TEXT = f"""(SELECT string_agg({WORD_ARRAY}[1 + floor(random() * 10)] || floor(random() * 99), ' ')
    FROM generate_series(1, 300 + n % 2))"""
LARGE_BINARY = "(SELECT string_agg(sha512((n * 1e7 + m)::text::bytea), '') FROM generate_series(1, 1562500) m)"
EVENT_COLUMNS = """timestamptz '2020-01-01' + n * interval '7.31 s' AS at, random() AS reading, n % 17 = 0 AS flag,
    md5(n::text) AS tag"""

HIGH_LATENCY_SHAPE = "200 tiny tables, 20 ms round trip"
ROUND_TRIP_SECONDS = 0.020
SHAPES = {
    "3,000 tiny tables": list(generate_tiny_tables_sql(3000)),
    "1,000 columns": [build_table_sql("wide", f"n AS id, {WIDE_COLUMNS}", 30_000)],
    "mostly NULL": [build_table_sql("sparse", f"n AS id, {SPARSE_COLUMNS}", 1_000_000)],
    "long multilingual text": [build_table_sql("long_text", f"n AS id, {LONG_TEXT} AS body", 60_000)],
    "100 MB values": [build_table_sql("large_values", f"n AS id, {LARGE_BINARY} AS content", 4)],
    "random UUID keys": [
        build_table_sql("parent", f"gen_random_uuid() AS id, {EVENT_COLUMNS}", 1_000_000),
        "CREATE TABLE child AS SELECT gen_random_uuid() AS id, id AS parent FROM parent, generate_series(1, 2) ORDER BY 1",
        "ALTER TABLE child ADD PRIMARY KEY (id), ADD FOREIGN KEY (parent) REFERENCES parent",
    ],
    "no keys": [build_table_sql(f"log{index}", EVENT_COLUMNS, 1_000_000, with_primary_key=False) for index in range(3)],
    "one large table and 30 tiny ones": [
        build_table_sql("large", f"n AS id, {EVENT_COLUMNS}", 5_000_000),
        *generate_tiny_tables_sql(30),
    ],
    HIGH_LATENCY_SHAPE: list(generate_tiny_tables_sql(200)),
}

OPERATIONS: dict[str, Callable[..., None]] = {
    "Export": comparisons.run_export_comparison,
    "Refresh": comparisons.run_refresh_comparison,
}


def create_database(benchmark: Benchmark, database: str, statements: list[str], script_path: Path) -> None:
    script = ["SET synchronous_commit = off", "SELECT setseed(0.5)", *statements, "VACUUM (FREEZE, ANALYZE)"]
    script_path.write_text(";\n".join(script))
    run_command("psql", "-Xq", "-v", "ON_ERROR_STOP=1", benchmark.recreate_database(database), "-f", script_path)
    run_psql(benchmark.admin_url, "CHECKPOINT")


def run_suite(benchmark: Benchmark) -> None:
    for shape_index, (shape, statements) in enumerate(SHAPES.items()):
        database = f"shape_{shape_index}"
        url = benchmark.get_database_url(database)
        for operation, run_comparison in OPERATIONS.items():
            title = f"{operation}: {shape}"
            if not benchmark.is_selected(title):
                continue
            benchmark.ensure_input(database, partial(create_database, benchmark, database, statements))
            if shape == HIGH_LATENCY_SHAPE:
                with start_latency_proxy(url, ROUND_TRIP_SECONDS) as proxy_url:
                    run_comparison(benchmark, title, url, proxy_url=proxy_url)
            else:
                run_comparison(benchmark, title, url)
