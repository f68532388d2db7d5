"""Times commands in interleaved rounds, and prints each one's median relative to the first command's."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from urllib.parse import urlsplit

Command = Sequence[str | Path]


def run_command(*command: str | Path, exit_codes: tuple[int, ...] = (0,)) -> str:
    """Runs an untimed command and returns its stdout. Exits unless its exit code is in `exit_codes`."""
    process = subprocess.run(command, check=False, capture_output=True, text=True)
    if process.returncode not in exit_codes:
        sys.exit(
            f"{command[0]} exited with code {process.returncode}:\n{process.stdout[-2000:]}{process.stderr[-2000:]}"
        )
    return process.stdout.strip()


def build_psql_command(url: str, *statements: str) -> Command:
    command = ["psql", "-XqAt", "-v", "ON_ERROR_STOP=1", url]
    for statement in statements:
        command += ["-c", statement]
    return command


def run_psql(url: str, *statements: str) -> str:
    return run_command(*build_psql_command(url, *statements))


def build_shell_command(script: str) -> Command:
    return ["bash", "-euo", "pipefail", "-c", script]


def build_duckdb_command(sql: str | Path, scanner: str = "") -> Command:
    """`sql` is SQL text or the path of a script. `scanner` is the extension to load: `postgres` or `sqlite`."""
    setup_sql = "SET autoinstall_known_extensions = false; SET enable_progress_bar = false;"
    if scanner:
        package_directory = Path(str(resources.files(f"duckdb_extension_{scanner}_scanner")))
        extension_path = next(package_directory.rglob("*.duckdb_extension"))
        setup_sql += f"LOAD '{extension_path}';"
    sql_expression = "open(sys.argv[2]).read()" if isinstance(sql, Path) else "sys.argv[2]"
    return [sys.executable, "-c", f"import duckdb, sys; duckdb.execute(sys.argv[1] + {sql_expression})", setup_sql, sql]


def remove_paths(*paths: Path) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def get_total_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def assert_equal(actual: object, expected: object) -> None:
    if actual != expected:
        sys.exit(f"incorrect result: expected {expected!r}, got {actual!r}")


@dataclass
class BenchmarkCase:
    name: str
    command: Command
    # Runs untimed before each round.
    setup: Callable[[], object] = lambda: None
    # Runs untimed after the first round.
    verify: Callable[[], object] = lambda: None
    # Removed before each round. Its size is measured after the first.
    output_path: Path | None = None
    expected_exit_code: int = 0


@dataclass
class Measurement:
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float


def format_result_row(name: str, measurements: list[Measurement], baseline_seconds: float, output_size: str) -> str:
    wall_times = [measurement.wall_seconds for measurement in measurements]
    wall_seconds = statistics.median(wall_times)
    wall_range = f"{min(wall_times):.2f}-{max(wall_times):.2f}"
    ratio = wall_seconds / baseline_seconds
    cpu_seconds = statistics.median(measurement.cpu_seconds for measurement in measurements)
    peak_megabytes = max(measurement.peak_megabytes for measurement in measurements)
    return (
        f"  {name:<42}{wall_seconds:>7.2f} s{wall_range:>16}{ratio:>7.2f}x"
        f"{cpu_seconds:>10.2f} s{peak_megabytes:>6.0f} MB{output_size:>11}"
    )


class Benchmark:
    def __init__(self, scale: float, round_count: int, title_filter: str) -> None:
        self.scale = scale
        self.round_count = round_count
        self.title_filter = title_filter
        self.ibb = Path(os.environ["IBB"])
        self.directory = Path(os.environ["IBB_BENCH_DIR"])
        self.admin_url = os.environ["IBB_BENCH_POSTGRES_URL"]
        self.directory.mkdir(parents=True, exist_ok=True)

    def is_selected(self, title: str) -> bool:
        return self.title_filter.lower() in title.lower()

    def get_database_url(self, database: str) -> str:
        return urlsplit(self.admin_url)._replace(path=database).geturl()

    def recreate_database(self, database: str) -> str:
        run_psql(self.admin_url, f"DROP DATABASE IF EXISTS {database} WITH (FORCE)", f"CREATE DATABASE {database}")
        return self.get_database_url(database)

    def ensure_input(self, name: str, create: Callable[[Path], object]) -> Path:
        """Returns the path of the cached input `name`. Calls `create(path)` unless an earlier call completed."""
        path = self.directory / name
        completion_marker = self.directory / f"{name}.made"
        if not completion_marker.exists():
            remove_paths(path)
            create(path)
            completion_marker.touch()
        return path

    def ensure_bundle(self, name: str, source_url: str) -> Path:
        return self.ensure_input(name, lambda directory: run_command(self.ibb, "export", source_url, directory))

    def run_comparison(self, title: str, cases: list[BenchmarkCase]) -> None:
        """`cases[0]` is the baseline, an ibb command. A ratio above 1 means that the baseline is faster."""
        if not self.is_selected(title):
            return
        measurements: list[list[Measurement]] = [[] for _ in cases]
        output_sizes = [""] * len(cases)
        for round_index in range(self.round_count):
            for case_index, case in enumerate(cases):
                measurements[case_index].append(self._measure_case(case))
                if round_index == 0:
                    case.verify()
                    if case.output_path:
                        output_sizes[case_index] = f"{get_total_bytes(case.output_path) / 1e6:.1f} MB"

        print(f"\n{title}\n{'':<44}{'wall':>9}{'range':>16}{'ratio':>8}{'client CPU':>12}{'peak':>9}{'output':>11}")
        baseline_seconds = statistics.median(measurement.wall_seconds for measurement in measurements[0])
        for case, case_measurements, output_size in zip(cases, measurements, output_sizes, strict=True):
            print(format_result_row(case.name, case_measurements, baseline_seconds, output_size), flush=True)

    def _measure_case(self, case: BenchmarkCase) -> Measurement:
        if case.output_path:
            remove_paths(case.output_path)
        case.setup()
        os.sync()
        # GNU time spawns the command, because a direct child's peak RSS would include this process's memory.
        usage_path = self.directory / f"usage-{os.getpid()}"
        command: Command = ["time", "--quiet", "--format", "%U %S %M", "--output", usage_path, *case.command]
        start_time = time.perf_counter()
        process = subprocess.run(command, check=False, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        wall_seconds = time.perf_counter() - start_time
        if process.returncode != case.expected_exit_code:
            sys.exit(
                f"{case.name} exited with code {process.returncode}, expected {case.expected_exit_code}:\n"
                f"{process.stderr[-2000:]}"
            )
        user_seconds, system_seconds, peak_kibibytes = map(float, usage_path.read_text().split())
        return Measurement(wall_seconds, user_seconds + system_seconds, peak_kibibytes * 1024 / 1e6)
