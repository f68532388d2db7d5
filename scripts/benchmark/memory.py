"""ibb with the default and with a low `--memory` limit. Run at two scales to see how time and memory grow."""

from . import comparisons, tpch
from .harness import Benchmark, BenchmarkCase, assert_equal, run_psql

MEMORY_FLAG_VARIANTS = [[], ["--memory", "128MB"]]
TOTALS_SQL = "SELECT count(*), sum(l_extendedprice), (SELECT count(*) FROM orders) FROM lineitem"


def run_suite(benchmark: Benchmark) -> None:
    if benchmark.is_selected(title := "Export within a memory limit"):
        measure_export(benchmark, title)
    if benchmark.is_selected(title := "Refresh within a memory limit"):
        measure_refresh(benchmark, title)


def measure_export(benchmark: Benchmark, title: str) -> None:
    url = tpch.ensure_postgres_database(benchmark)
    row_count = comparisons.count_database_rows(url)
    cases = [comparisons.build_ibb_export_case(benchmark, url, row_count, *flags) for flags in MEMORY_FLAG_VARIANTS]
    benchmark.run_comparison(title, cases)


def measure_refresh(benchmark: Benchmark, title: str) -> None:
    bundle = tpch.ensure_bundle(benchmark)
    target_url = benchmark.get_database_url("refreshed")
    expected_state = run_psql(tpch.ensure_postgres_database(benchmark), TOTALS_SQL, comparisons.CONSTRAINTS_SQL)

    def create_schema() -> None:
        run_psql(benchmark.recreate_database("refreshed"), tpch.TABLES_SQL, tpch.KEYS_SQL, "CHECKPOINT")

    def build_import_case(memory_flags: list[str]) -> BenchmarkCase:
        return BenchmarkCase(
            " ".join(["ibb import --mode replace", *memory_flags]),
            [benchmark.ibb, "import", bundle, target_url, "--mode", "replace", *memory_flags],
            setup=create_schema,
            verify=lambda: assert_equal(run_psql(target_url, TOTALS_SQL, comparisons.CONSTRAINTS_SQL), expected_state),
        )

    benchmark.run_comparison(title, [build_import_case(flags) for flags in MEMORY_FLAG_VARIANTS])
    run_psql(benchmark.admin_url, "DROP DATABASE refreshed")
