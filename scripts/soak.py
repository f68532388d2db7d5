"""Interrupts imports at random times, and checks the rows and the schema after `--resume` or `ibb recover`.

`scripts/soak` runs this. An interruption is a SIGKILL, optionally after terminated connections or a server crash.
The import runs as a superuser or as the tables' owner, which get different load plans.
"""

import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass

SCHEMA_SQL = """
CREATE TABLE customer (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text UNIQUE, favourite int);
CREATE TABLE purchase (
    id int PRIMARY KEY, customer int NOT NULL REFERENCES customer ON DELETE CASCADE, total numeric CHECK (total > 0));
ALTER TABLE customer ADD FOREIGN KEY (favourite) REFERENCES purchase;
CREATE TABLE event (purchase int REFERENCES purchase, note text);
CREATE INDEX ON event (purchase);
COMMENT ON CONSTRAINT event_purchase_fkey ON event IS 'must be restored';
CREATE TRIGGER skip_redundant_updates BEFORE UPDATE ON purchase
    FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
"""
INSERT_ROWS_SQL = """
INSERT INTO customer (name) SELECT '{label}' || n FROM generate_series(1, 11000) n;
INSERT INTO purchase SELECT n, n % 11000 + 1, n + length('{label}') FROM generate_series(1, 12000) n;
INSERT INTO event SELECT n % 12000 + 1, repeat('{label}', 400 / length('{label}')) FROM generate_series(1, 24000) n;
UPDATE customer SET favourite = id WHERE id < 100;
ANALYZE;
"""
TERMINATE_CONNECTIONS_SQL = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'ibb'"
TABLES = ["customer", "purchase", "event"]
# Iterations alternate between these, so that each import changes every table.
SOURCE_DATABASES = ["odd", "even"]
# Repeated entries weight the random choice.
FAULTS = ["kill"] * 8 + ["disconnect and kill", "crash and kill"]
FLAG_VARIANTS = [[], [], [], ["--constraints", "keep"], ["--atomic"]]
IBB = os.environ["IBB"]


@dataclass
class DatabaseState:
    checksums: str
    schema_lines: list[str]


def build_url(server_address: str, database: str, user: str = "postgres") -> str:
    return f"postgres://{user}@{server_address}/{database}"


def run_command(*command: str, exit_codes: tuple[int, ...] = (0,)) -> str:
    process = subprocess.run(command, check=False, capture_output=True, text=True)
    if process.returncode not in exit_codes:
        sys.exit(f"{' '.join(command)} exited with code {process.returncode}:\n{process.stdout}{process.stderr}")
    return process.stdout


def run_psql(url: str, sql: str) -> str:
    return run_command("psql", "-XqAt", "-v", "ON_ERROR_STOP=1", url, "-c", sql)


def read_database_state(url: str) -> DatabaseState:
    subqueries = [f"(SELECT (count(*), sum(hashtext(t::text))) FROM {table} t)" for table in TABLES]
    checksums = run_psql(url, f"SELECT {', '.join(subqueries)}")
    schema_dump = run_command("pg_dump", "--schema-only", "--exclude-table=_ibb_*", url)
    # pg_dump's \restrict lines contain a random key.
    schema_lines = [line for line in schema_dump.splitlines() if not line.startswith("\\")]
    return DatabaseState(checksums, schema_lines)


def create_databases(server_address: str, bundle_directory: str) -> None:
    admin_url = build_url(server_address, "postgres")
    run_psql(admin_url, "CREATE ROLE owner LOGIN")
    for database in [*SOURCE_DATABASES, "target"]:
        run_psql(admin_url, f"CREATE DATABASE {database} OWNER owner")
        run_psql(build_url(server_address, database, "owner"), SCHEMA_SQL + INSERT_ROWS_SQL.format(label=database))
    for database in SOURCE_DATABASES:
        run_command(IBB, "export", build_url(server_address, database), f"{bundle_directory}/{database}")


def interrupt_import(command: list[str], delay_seconds: float, fault: str, admin_url: str) -> bool:
    """Injects `fault` after `delay_seconds`. Returns whether the import was still running then."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        time.sleep(delay_seconds)
        was_running = process.poll() is None
        if fault == "disconnect and kill":
            run_psql(admin_url, TERMINATE_CONNECTIONS_SQL)
        elif fault == "crash and kill":
            # `scripts/soak` exports this shell function.
            run_command("bash", "-c", "restart_server")
        process.kill()
    return was_running


def recover_and_reimport(command: list[str], target_url: str, source_database: str) -> None:
    # Exit code 2 means that a foreign key was restored unvalidated. The next import validates it.
    run_command(IBB, "recover", target_url, exit_codes=(0, 2))
    status = json.loads(run_command(IBB, "status", target_url, "--json"))
    last_import = status["targets"][0]["holds"]
    is_same_bundle = last_import and last_import["origin"].endswith(f"/{source_database}")
    resume_flags = ["--skip-loaded"] if is_same_bundle else []
    run_command(*command, *resume_flags)


def main(server_address: str, bundle_directory: str, kill_count: int, seed: int) -> None:
    create_databases(server_address, bundle_directory)
    admin_url = build_url(server_address, "postgres")
    expected_states = {name: read_database_state(build_url(server_address, name)) for name in SOURCE_DATABASES}

    start_time = time.monotonic()
    run_command(
        IBB, "import", f"{bundle_directory}/odd", build_url(server_address, "target", "owner"), "--mode", "replace"
    )
    import_seconds = time.monotonic() - start_time

    rng = random.Random(seed)
    scenario_counts = Counter[str]()
    iteration = 0
    while scenario_counts.total() < kill_count:
        iteration += 1
        source_database = SOURCE_DATABASES[iteration % 2]
        target_url = build_url(server_address, "target", rng.choice(["postgres", "owner"]))
        flags = rng.choice(FLAG_VARIANTS)
        fault = rng.choice(FAULTS)
        recovery_method = rng.choice(["resume", "recover"])
        scenario = f"{fault}, then {recovery_method}"
        command = [IBB, "import", f"{bundle_directory}/{source_database}", target_url, "--mode", "replace", *flags]

        if interrupt_import(command, rng.uniform(0, import_seconds), fault, admin_url):
            scenario_counts[scenario] += 1
        if recovery_method == "resume":
            run_command(*command, "--resume")
        else:
            recover_and_reimport(command, target_url, source_database)
        if read_database_state(build_url(server_address, "target")) != expected_states[source_database]:
            sys.exit(
                f"rows or schema differ after iteration {iteration} (seed {seed}; {scenario}): {' '.join(command)}"
            )

    for scenario, count in sorted(scenario_counts.items()):
        print(f"{count:4} {scenario}")
    print(f"All {scenario_counts.total()} interrupted imports ended with the expected rows and the original schema.")


if __name__ == "__main__":
    main(server_address=sys.argv[1], bundle_directory=sys.argv[2], kill_count=int(sys.argv[3]), seed=int(sys.argv[4]))
