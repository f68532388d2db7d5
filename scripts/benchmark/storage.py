"""The overhead of encryption and signing. The ratio is the encrypted run's time over the plaintext run's."""

import json
from pathlib import Path

from . import tpch
from .harness import Benchmark, BenchmarkCase, assert_equal, remove_paths, run_command

TOTALS_SQL = "SELECT count(*), sum(l_orderkey), sum(length(l_comment)) FROM lineitem"


def run_suite(benchmark: Benchmark) -> None:
    keys = benchmark.ensure_input("keys", lambda directory: run_command(benchmark.ibb, "keygen", directory / "ibb"))
    encrypt_flags = [f"--encrypt-to={keys}/ibb.recipient", f"--sign={keys}/ibb.key"]
    decrypt_flags = [f"--identity={keys}/ibb.identity", f"--trust={keys}/ibb.pub"]
    plaintext_bundle = benchmark.directory / "out_plaintext"
    encrypted_bundle = benchmark.directory / "out_encrypted"

    def read_table_digests(bundle: Path, *flags: str) -> list[str]:
        report = json.loads(run_command(benchmark.ibb, "verify", bundle, "--json", *flags))
        return [table["digest"] for table in report["tables"]]

    def verify_digests() -> None:
        assert_equal(read_table_digests(encrypted_bundle, *decrypt_flags), read_table_digests(plaintext_bundle))

    def measure_export(title: str, *source_arguments: str) -> None:
        command = [str(benchmark.ibb), "export", *source_arguments]
        cases = [
            BenchmarkCase("ibb export", [*command, plaintext_bundle], output_path=plaintext_bundle),
            BenchmarkCase(
                "encrypted and signed",
                [*command, encrypted_bundle, *encrypt_flags],
                verify=verify_digests,
                output_path=encrypted_bundle,
            ),
        ]
        benchmark.run_comparison(title, cases)

    def measure_sqlite_load(title: str) -> None:
        source_path = tpch.ensure_sqlite_database(benchmark)
        target_path = benchmark.directory / "out_encrypted.db"
        remove_paths(plaintext_bundle, encrypted_bundle)
        export_command = [str(benchmark.ibb), "export", f"sqlite:{source_path}", "--table=lineitem"]
        run_command(*export_command, plaintext_bundle)
        run_command(*export_command, encrypted_bundle, *encrypt_flags)
        expected_totals = run_command("sqlite3", source_path, TOTALS_SQL)

        def build_import_case(name: str, bundle: Path, *flags: str) -> BenchmarkCase:
            return BenchmarkCase(
                name,
                [benchmark.ibb, "import", bundle, f"sqlite:{target_path}", *flags],
                setup=lambda: tpch.create_sqlite_tables(target_path),
                verify=lambda: assert_equal(run_command("sqlite3", target_path, TOTALS_SQL), expected_totals),
                output_path=target_path,
            )

        cases = [
            build_import_case("ibb import", plaintext_bundle),
            build_import_case("encrypted and signed", encrypted_bundle, *decrypt_flags),
        ]
        benchmark.run_comparison(title, cases)

    if benchmark.is_selected(title := "Encrypted export from PostgreSQL"):
        measure_export(title, tpch.ensure_postgres_database(benchmark))
    if benchmark.is_selected(title := "Encrypted export of lineitem from SQLite"):
        measure_export(title, f"sqlite:{tpch.ensure_sqlite_database(benchmark)}", "--table=lineitem")
    if benchmark.is_selected(title := "Encrypted load of lineitem into SQLite"):
        measure_sqlite_load(title)
