"""Each command on the Chinook sample database, where startup time dominates."""

import os
import shutil
from pathlib import Path

from .harness import Benchmark, BenchmarkCase, run_command


def run_suite(benchmark: Benchmark) -> None:
    title = "Each command on Chinook"
    if not benchmark.is_selected(title):
        return
    samples_directory = os.environ.get("IBB_SAMPLES")
    if not samples_directory:
        print("\nChinook is skipped: IBB_SAMPLES is not set")
        return
    sqlite_path = benchmark.directory / "chinook.db"
    shutil.copyfile(Path(samples_directory) / "chinook/Chinook_Sqlite.sqlite", sqlite_path)
    sqlite_url = f"sqlite:{sqlite_path}"
    bundle = benchmark.ensure_bundle("chinook_bundle", sqlite_url)
    postgres_url = benchmark.recreate_database("chinook")
    output_path = benchmark.directory / "out_ibb"
    run_command(benchmark.ibb, "import", bundle, postgres_url, "--create")
    commands: dict[str, list[str | Path]] = {
        "export from SQLite": ["export", sqlite_url, output_path],
        "export from PostgreSQL": ["export", postgres_url, output_path],
        "import --create into SQLite": ["import", bundle, f"sqlite:{output_path}", "--create"],
        "import --mode replace into PostgreSQL": ["import", bundle, postgres_url, "--mode", "replace"],
        "import --mode sync into PostgreSQL": ["import", bundle, postgres_url, "--mode", "sync"],
        "copy --create, PostgreSQL to SQLite": ["copy", postgres_url, f"sqlite:{output_path}", "--create"],
        "compare with PostgreSQL": ["compare", bundle, postgres_url],
        "plan for PostgreSQL": ["plan", bundle, postgres_url, "--mode", "replace"],
        "verify": ["verify", bundle],
        "inspect": ["inspect", bundle],
        "schema": ["schema", bundle, "--dialect", "mssql"],
        "status": ["status", postgres_url],
    }
    cases = [
        BenchmarkCase(name, [benchmark.ibb, *arguments], output_path=output_path)
        for name, arguments in commands.items()
    ]
    benchmark.run_comparison(title, cases)
