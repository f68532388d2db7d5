"""Cached TPC-H inputs: CSV files, a PostgreSQL database, a SQLite file and a bundle."""

from pathlib import Path

from .harness import Benchmark, run_command, run_psql

TABLES = ["lineitem", "orders", "partsupp", "part", "customer", "supplier", "nation", "region"]
TABLES_SQL = Path(__file__).with_name("tpch_tables.sql").read_text()
KEYS_SQL = Path(__file__).with_name("tpch_keys.sql").read_text()


def get_dataset_name(benchmark: Benchmark) -> str:
    return f"tpch_{benchmark.scale:g}".replace(".", "_")


def ensure_csv_directory(benchmark: Benchmark) -> Path:
    """Returns a directory with one CSV file for each table. Each file has a header row."""

    def generate_files(directory: Path) -> None:
        run_command("tpchgen-cli", "csv", "-s", str(benchmark.scale), "--output-dir", directory)

    return benchmark.ensure_input(f"{get_dataset_name(benchmark)}_csv", generate_files)


def ensure_lineitem_sample(benchmark: Benchmark, row_count: int, scale: float) -> Path:
    """Returns a directory whose `lineitem.csv` has the first `row_count` rows at the scale factor `scale`."""

    def generate_file(directory: Path) -> None:
        run_command("tpchgen-cli", "csv", "-s", str(scale), "--tables", "lineitem", "--output-dir", directory)
        run_command("sed", "-i", f"{row_count + 1}q", directory / "lineitem.csv")

    return benchmark.ensure_input(f"lineitem_{row_count}", generate_file)


def ensure_postgres_database(benchmark: Benchmark) -> str:
    database = get_dataset_name(benchmark)

    def load_database(_: Path) -> None:
        csv_directory = ensure_csv_directory(benchmark)
        copy_statements = [
            rf"\copy {table} FROM '{csv_directory}/{table}.csv' (FORMAT csv, HEADER)" for table in TABLES
        ]
        url = benchmark.recreate_database(database)
        run_psql(url, TABLES_SQL, *copy_statements, KEYS_SQL, "VACUUM (FREEZE, ANALYZE)", "CHECKPOINT")

    benchmark.ensure_input(f"{database}_postgres", load_database)
    return benchmark.get_database_url(database)


def create_sqlite_tables(database_path: Path) -> None:
    # The leading newline keeps sqlite3 from parsing the script's `--` comment as an option.
    run_command("sqlite3", database_path, f"\n{TABLES_SQL}")


def build_sqlite_load_command(benchmark: Benchmark, database_path: Path) -> list[str | Path]:
    import_statement = f".import --csv --skip 1 {ensure_csv_directory(benchmark)}/lineitem.csv lineitem"
    return ["sqlite3", database_path, "PRAGMA journal_mode = off", import_statement]


def ensure_sqlite_database(benchmark: Benchmark) -> Path:
    """Returns a database without keys, in which only `lineitem` has rows."""

    def load_database(database_path: Path) -> None:
        create_sqlite_tables(database_path)
        run_command(*build_sqlite_load_command(benchmark, database_path))

    return benchmark.ensure_input(f"{get_dataset_name(benchmark)}.db", load_database)


def ensure_bundle(benchmark: Benchmark) -> Path:
    return benchmark.ensure_bundle(f"{get_dataset_name(benchmark)}_bundle", ensure_postgres_database(benchmark))
