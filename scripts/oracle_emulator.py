"""Starts an emulator of Oracle's wire protocol: seerdb's server, backed by PostgreSQL 15 with orafce.

Takes the arguments of `seerdb-mirror`. EMULATOR_USERS lists the accounts, as comma-separated `user:password` pairs.

seerdb lacks flashback, disabled constraints, unusable indexes, identity columns, virtual columns and redaction. This
script and oracle_emulator.sql emulate the behaviour that ibb expects of them. That tests ibb's control flow, not
whether Oracle accepts its SQL.
"""

import contextlib
import functools
import itertools
import os
import re
import select
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import psycopg
from psycopg.sql import SQL, Literal
from seerdb.common import tns
from seerdb.common.crypto import VFR_12C_SHA2
from seerdb.common.exceptions import Truncated
from seerdb.server import auth, framing, launcher, session
from seerdb.server.backend import BackendError, Result
from seerdb.server.backends import postgres

NAME_PATTERN = r'((?:"[^"]+"|[\w$#]+)(?:\.(?:"[^"]+"|[\w$#]+))?)'
IDENTITY_PATTERN = r"GENERATED (ALWAYS|BY DEFAULT)(?: ON NULL)? AS IDENTITY"
SQL_REWRITES = [
    (r"first_rows WHERE ROWNUM <= (\d+)", r"first_rows FETCH FIRST \1 ROWS ONLY"),
    (rf"TO_CHAR\({NAME_PATTERN}, 'TZR'\)", r"sys.format_utc_offset(\1)"),
    (rf"XMLSERIALIZE\(CONTENT {NAME_PATTERN} AS CLOB\)", r"TO_CLOB(\1)"),
    (r"JSON\((.*) EXTENDED\)", r"JSON(\1)"),
]
# seerdb's dictionary queries fail with these errors when another session drops a schema concurrently.
CONCURRENT_DROP_ERRORS = r"could not open relation|cache lookup failed|schema \S+ does not exist"
# Older snapshots are discarded, as Oracle discards undo data.
MAX_SNAPSHOTS = 24
# A full packet's body is shorter than the SDU by at most its header and one number that did not fit.
MAX_UNUSED_PACKET_BYTES = 32
NEXT_PACKET_TIMEOUT_SECONDS = 1.0
MAX_SELECT_RETRIES = 3
VALUE_PREFIX_BYTES = 300

read_original_packet = framing.PacketStream.read_packet
read_original_bind_rows: Any = tns._read_bind_rows
read_original_bind_value = tns._read_bind_value
get_original_lob_size = tns._lob_value_size
convert_original_error = postgres._backend_error

Handler = Callable[..., Result | None]
HANDLERS: list[tuple[re.Pattern[str], Handler]] = []


def handle_statement(pattern: str) -> Callable[[Handler], Handler]:
    def register_handler(handler: Handler) -> Handler:
        HANDLERS.append((re.compile(pattern, re.IGNORECASE | re.DOTALL), handler))
        return handler

    return register_handler


def unquote_identifiers(sql: str) -> str:
    """Oracle resolves "A" and A to the same object. seerdb stores names in lower case, and does not."""

    def unquote_match(match: re.Match[str]) -> str:
        name = match[1]
        can_unquote = name and re.fullmatch(r"[A-Z][A-Z0-9_]*", name) and name not in postgres._ORACLE_RESERVED_WORDS
        return name if can_unquote else match[0]

    return re.sub(r"""'[^']*'|"([^"]*)\"""", unquote_match, sql)


def rewrite_sql(sql: str) -> str:
    sql = unquote_identifiers(sql).strip()
    for pattern, replacement in SQL_REWRITES:
        sql = re.sub(pattern, replacement, sql)
    return sql


def convert_lock_timeout(seconds: str) -> int:
    """Returns milliseconds, at least 1: a timeout of 0 means "do not wait" in Oracle, and "no limit" in PostgreSQL."""
    return max(1, int(seconds) * 1000)


class Snapshot(NamedTuple):
    # An exported snapshot is valid only while this connection's transaction is open.
    connection: psycopg.Connection[Any]
    snapshot_id: str


class EmulatorBackend(postgres.PostgresBackend):
    install_lock: ClassVar = threading.Lock()
    is_installed: ClassVar = False
    redacted_columns: ClassVar[set[tuple[str, str]]] = set()
    scn_sequence: ClassVar = itertools.count(1_000_000)
    snapshots: ClassVar[dict[int, Snapshot]] = {}

    def __init__(self, conninfo: str, **options: Any) -> None:
        with EmulatorBackend.install_lock:
            super().__init__(conninfo, **options)
            self.execute_ddl("SET jit = off")
            if not EmulatorBackend.is_installed:
                self.execute_ddl(Path(__file__).with_suffix(".sql").read_text())
                EmulatorBackend.is_installed = True

    def execute(self, sql: str, binds: Sequence[Any] = ()) -> Any:
        sql = rewrite_sql(sql)
        for pattern, handler in HANDLERS:
            if match := pattern.fullmatch(sql):
                return handler(self, *match.groups()) or Result()
        self.reject_identity_values(sql)
        retry_count = MAX_SELECT_RETRIES if sql.startswith("SELECT") else 0
        for _ in range(retry_count):
            try:
                return super().execute(sql, binds)
            except (psycopg.Error, BackendError) as error:
                if not re.search(CONCURRENT_DROP_ERRORS, str(error)):
                    raise
        return super().execute(sql, binds)

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> Any:
        sql = rewrite_sql(sql)
        self.reject_identity_values(sql)
        return super().execute_many(sql, rows)

    def _returning_rowid(self, *_: str) -> None:
        """Disabled: seerdb's implementation fails on quoted names, and no test reads a new row's ROWID."""

    def _revalidate_views(self) -> None:
        """Disabled: after any DDL seerdb recreates every schema's views, which races with other sessions."""

    def _operand_types(self, sql: str) -> Any:
        """Skips seerdb's slow search of all columns for dictionary queries, whose columns it cannot find."""
        return {} if re.search(r"FROM (dual\b|all_|nls_|user_)", sql) else super()._operand_types(sql)

    def _catalog_read(self, statement: Any, params: Any = None) -> Any:
        """Disables seerdb's search for IS JSON checks, which reads constraints that other sessions are dropping."""
        if isinstance(statement, str):
            statement = statement.replace("pg_get_constraintdef(c.oid) ~", "'' ~")
        return super()._catalog_read(statement, params)

    def reject_identity_values(self, sql: str) -> None:
        if insert := re.match(rf"INSERT INTO {NAME_PATTERN} (?:\(([^)]*)\))?", sql):
            self.execute_postgres("SELECT sys.reject_identity_values(%s, %s)", *insert.groups())

    def execute_postgres(self, sql: str, *binds: object) -> None:
        try:
            self._conn.end_own_transaction()
            with self._under_savepoint():
                self._conn.execute(sql, binds or None)
        except psycopg.Error as error:
            if match := re.match(r"ORA-(\d+): (.*)", str(error)):
                raise BackendError(match[2], ora_code=int(match[1])) from error
            raise postgres._backend_error(error) from error

    def execute_ddl(self, sql: str, *binds: object) -> None:
        self.commit()
        try:
            self.execute_postgres(postgres._DDL_LOCK_TIMEOUT)
            self.execute_postgres(sql, *binds)
        finally:
            self.commit()

    def keep_transaction_open(self) -> None:
        """seerdb commits after a query unless `_user_savepoint` is set."""
        self._user_savepoint = True

    @handle_statement(r"ALTER SESSION SET (\w+ = \S.*? \w+ = .*)")
    def set_session_parameters(self, settings: str) -> None:
        """Applies them in one batch, because seerdb refreshes its dictionary after each ALTER SESSION."""
        statements = []
        for name, value in re.findall(r"(\w+) = ('[^']*'|\w+)", settings):
            if name == "DDL_LOCK_TIMEOUT":
                statements.append(f"SET seerdb.ddl_lock_timeout = {convert_lock_timeout(value)}")
            else:
                statements.append(postgres._translate_admin(f"ALTER SESSION SET {name} = {value}"))
        self.execute_ddl("; ".join(statements))

    @handle_statement(r"LOCK TABLE (.*) WAIT (\d+)")
    def lock_table(self, table_and_mode: str, seconds: str) -> None:
        timeout_ms = convert_lock_timeout(seconds)
        self.execute_postgres(
            f"SET LOCAL lock_timeout = {timeout_ms}; LOCK {table_and_mode}; SET LOCAL lock_timeout = 0"
        )
        self.keep_transaction_open()

    @handle_statement(r"SET CONSTRAINTS ALL DEFERRED")
    def defer_constraints(self) -> None:
        self.execute_postgres("SET CONSTRAINTS ALL DEFERRED")
        self.keep_transaction_open()

    @handle_statement(r"(MERGE INTO .* WHEN MATCHED) (THEN UPDATE SET .*?)(?: WHERE (.*))?")
    def merge_rows(self, join: str, update: str, condition: str | None) -> Any:
        """PostgreSQL puts the condition before UPDATE, and allows updates of join columns, which Oracle rejects."""
        for column in re.findall(rf"(?:SET|,) {NAME_PATTERN} =", update):
            if re.search(rf"\.{re.escape(column)}(?![\w$#])", join.rpartition(" ON (")[2]):
                raise BackendError(f"Columns referenced in the ON Clause cannot be updated: {column}", ora_code=38104)
        return super().execute(f"{join} AND {condition or 'true'} {update}", ())

    @handle_statement(
        r"BEGIN DBMS_REDACT.ADD_POLICY\(object_schema => '(\w+)', object_name => '(\w+)', column_name => '(\w+)'.*"
    )
    def add_redaction_policy(self, owner: str, table: str, column: str) -> None:
        """Records the column only: no value is redacted, and no dictionary view lists the policy."""
        self.redacted_columns.add((f"{owner}.{table}", column))

    @handle_statement(r"INSERT INTO plan_table \(id\) (.*)")
    def reject_redacted_sources(self, selects: str) -> None:
        for select_list, table in re.findall(rf"SELECT (.*?) FROM {NAME_PATTERN}", selects):
            if any((table, column) in self.redacted_columns for column in re.findall(r"\w+", select_list)):
                raise BackendError(
                    "Insufficient privileges - the command references a redacted object.", ora_code=28081
                )

    @handle_statement(r"SET TRANSACTION READ ONLY")
    def begin_read_only(self) -> None:
        self.commit()
        self._conn.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; SELECT 1")
        self.keep_transaction_open()

    @handle_statement(r"SELECT DBMS_FLASHBACK.GET_SYSTEM_CHANGE_NUMBER FROM dual")
    def get_current_scn(self) -> Any:
        if not self.execute("SELECT 1 FROM session_privs WHERE privilege LIKE '%FLASHBACK'").rows:
            raise BackendError('"DBMS_FLASHBACK"."GET_SYSTEM_CHANGE_NUMBER": invalid identifier', ora_code=904)
        connection = psycopg.connect(self._conninfo)
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        [(snapshot_id,)] = connection.execute("SELECT pg_export_snapshot()").fetchall()
        scn = next(self.scn_sequence)
        self.snapshots[scn] = Snapshot(connection, snapshot_id)
        if expired_snapshot := self.snapshots.pop(scn - MAX_SNAPSHOTS, None):
            expired_snapshot.connection.close()
        return self.execute(f"SELECT {scn} FROM dual")

    @handle_statement(r"GRANT ((?:(?! ON ).)*|EXECUTE ON SYS.DBMS_FLASHBACK) TO (\w+)")
    def grant_privileges(self, privileges: str, user: str) -> None:
        """Records the privileges so that an import can query them. They are not enforced."""
        self.execute_ddl(
            "INSERT INTO sys.granted_privileges VALUES (%s, unnest(%s::text[]))", user.upper(), privileges.split(", ")
        )

    @handle_statement(r"REVOKE ((?:(?! ON ).)*|EXECUTE ON SYS.DBMS_FLASHBACK) FROM (\w+)")
    def revoke_privileges(self, privileges: str, user: str) -> None:
        self.execute_ddl(
            "DELETE FROM sys.granted_privileges WHERE grantee = %s AND privilege = ANY(%s)",
            user.upper(),
            privileges.split(", "),
        )

    @handle_statement(r"BEGIN DBMS_FLASHBACK.ENABLE_AT_SYSTEM_CHANGE_NUMBER\((\d+)\); END;")
    def enable_flashback(self, scn: str) -> None:
        if int(scn) not in self.snapshots:
            raise BackendError("specified number is not a valid system change number", ora_code=8181)
        self.commit()
        begin_sql = SQL("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET TRANSACTION SNAPSHOT {}")
        self._conn.execute(begin_sql.format(Literal(self.snapshots[int(scn)].snapshot_id)))
        self.keep_transaction_open()

    @handle_statement(rf"ALTER TABLE {NAME_PATTERN} DISABLE CONSTRAINT {NAME_PATTERN} KEEP INDEX")
    def disable_key(self, table: str, name: str) -> None:
        """Emulates only ORA-02297. The key stays enforced."""
        self.execute_ddl("SELECT sys.assert_key_unreferenced(%s, %s)", table, name)

    @handle_statement(
        rf"(ALTER TABLE {NAME_PATTERN} ADD CONSTRAINT {NAME_PATTERN} UNIQUE \([^)]*\)) USING INDEX .* ENABLE NOVALIDATE"
    )
    def add_unvalidated_key(self, statement: str, table: str, name: str) -> None:
        self.execute_ddl("SELECT sys.add_novalidate_key(%s, %s, %s)", table, name, statement)

    @handle_statement(
        rf"ALTER TABLE {NAME_PATTERN}\s+(DISABLE|ENABLE(?: VALIDATE| NOVALIDATE)?)\s+CONSTRAINT {NAME_PATTERN}"
    )
    def set_constraint_state(self, table: str, state: str, name: str) -> None:
        self.execute_ddl("SELECT sys.set_constraint_state(%s, %s, %s)", table, name, state.upper())

    @handle_statement(rf"(ALTER TABLE {NAME_PATTERN} ADD CONSTRAINT {NAME_PATTERN} .*) (DISABLE|ENABLE NOVALIDATE)")
    def add_constraint_with_state(self, add_statement: str, table: str, name: str, state: str) -> None:
        self.execute_ddl(f"{add_statement} NOT VALID")
        self.set_constraint_state(table, state, name)

    @handle_statement(rf"ALTER TABLE {NAME_PATTERN}\s+ADD \( (CONSTRAINT\s+(\w+)\s+PRIMARY KEY.*)\)")
    def replace_index_with_primary_key(self, table: str, constraints: str, name: str) -> None:
        self.execute_ddl(f"DROP INDEX IF EXISTS {name}")
        self.execute(f"ALTER TABLE {table} ADD ({constraints})")

    @handle_statement(rf"ALTER INDEX {NAME_PATTERN} UNUSABLE")
    def mark_index_unusable(self, index: str) -> None:
        self.execute_ddl("SELECT sys.mark_index_unusable(%s)", index)

    @handle_statement(rf"ALTER INDEX {NAME_PATTERN} REBUILD")
    def rebuild_index(self, index: str) -> None:
        self.execute_ddl(f"REINDEX INDEX {index}")

    @handle_statement(rf"TRUNCATE TABLE {NAME_PATTERN}")
    def truncate_table(self, table: str) -> None:
        self.execute_ddl("SELECT sys.emulate_truncate(%s)", table)

    @handle_statement(r'(DROP TABLE \w+\."[^"]+")(?: PURGE)?')
    def drop_table_with_quoted_name(self, statement: str) -> None:
        self.execute_ddl(statement)

    @handle_statement(r"BEGIN (EXECUTE IMMEDIATE 'CREATE OR REPLACE SYNONYM .*) END;")
    def create_synonyms(self, statements: str) -> None:
        for sql in re.findall("'([^']*)'", statements):
            self.execute(sql)

    @handle_statement(r"DROP USER (\w+) CASCADE")
    def drop_user(self, user: str) -> Any:
        """Drops the user's synonyms first, because a dangling synonym breaks seerdb's dictionary."""
        self.execute_ddl("DELETE FROM sys.ora_synonyms WHERE upper(%s) IN (owner, table_owner)", user)
        return super().execute(f"DROP USER {user} CASCADE", ())

    @handle_statement(r"CREATE GLOBAL TEMPORARY (TABLE \S+\..*) ON COMMIT PRESERVE ROWS")
    def create_temporary_table(self, definition: str) -> None:
        """Creates a regular table, because a PostgreSQL temporary table cannot be in a named schema."""
        self.execute(f"CREATE {definition}")

    @handle_statement(r"(CREATE TABLE .* ORGANIZATION INDEX) OVERFLOW")
    def create_index_organized_table(self, definition: str) -> None:
        self.execute(definition)

    @handle_statement(r"(CREATE TABLE .*\)) VIRTUAL\b(.*)")
    def create_table_with_virtual_column(self, sql_prefix: str, sql_suffix: str) -> None:
        self.execute(f"{sql_prefix} STORED{sql_suffix}")

    @handle_statement(
        rf"(CREATE TABLE {NAME_PATTERN}.*?{NAME_PATTERN} NUMBER(?:\(\d+\))?) {IDENTITY_PATTERN}(?: \(([^)]*)\))?(.*)"
    )
    def create_table_with_identity_column(
        self, sql_prefix: str, table: str, column: str, generation_type: str, options: str | None, sql_suffix: str
    ) -> None:
        self.execute(sql_prefix + sql_suffix)
        options = re.sub(r"NOCACHE|CACHE \d+|ORDER", "", options or "")
        self.execute_ddl("SELECT sys.add_identity_column(%s, %s, %s, %s)", table, column, generation_type, options)

    @handle_statement(
        rf"ALTER TABLE {NAME_PATTERN} MODIFY \({NAME_PATTERN} {IDENTITY_PATTERN}(?: \(START WITH (-?\d+)[^)]*\))?\)"
    )
    def modify_identity(self, table: str, _column: str, generation_type: str, start_value: str | None) -> None:
        self.execute_ddl(
            "SELECT sys.modify_identity_column(%s, %s, CAST(%s AS bigint))", table, generation_type, start_value
        )

    @handle_statement(rf"ALTER SEQUENCE {NAME_PATTERN} RESTART START WITH (-?\d+)")
    def restart_sequence(self, sequence: str, start_value: str) -> None:
        self.execute_ddl(f"ALTER SEQUENCE {sequence} RESTART {start_value}")


def wait_for_data(stream: Any) -> bool:
    if stream._acc:
        return True
    readable_sockets, _, _ = select.select([stream._sock], [], [], NEXT_PACKET_TIMEOUT_SECONDS)
    return bool(readable_sockets)


def read_request(stream: Any, *, within: float | None = None) -> tuple[int, bytes] | None:
    """Reads all packets of a request. The protocol has no end marker: the last packet is the first that is not full.

    seerdb reparses after each packet, and treats a bind array as complete if a packet ends between two rows.
    """
    bodies = []
    packet = read_original_packet(stream, within=within)
    while packet:
        packet_type, body = packet
        bodies.append(body)
        is_full = len(body) > stream.sdu - MAX_UNUSED_PACKET_BYTES
        if not (is_full and wait_for_data(stream)):
            return packet_type, b"".join(bodies)
        packet = read_original_packet(stream)
    return None


def read_bind_rows(request: bytes, *layout: Any) -> tuple[Any, bytes]:
    """Passes a memoryview, because seerdb otherwise copies the remainder of the array after each value."""
    rows, remainder = read_original_bind_rows(memoryview(request), *layout)
    return rows, bytes(remainder)


def read_bind_value(data_type: int, charset_form: int, data: memoryview, *arguments: Any) -> tuple[Any, memoryview]:
    """Parses a copy of a short prefix of `data`, and copies all of `data` only if the value is longer."""
    prefix = bytes(data[:VALUE_PREFIX_BYTES])
    with contextlib.suppress(Truncated):
        value, remainder = read_original_bind_value(data_type, charset_form, prefix, *arguments)
        if remainder:
            return value, data[len(prefix) - len(remainder) :]
    value, remainder = read_original_bind_value(data_type, charset_form, bytes(data), *arguments)
    return value, data[len(data) - len(remainder) :]


def get_lob_size(value: object) -> int:
    """Oracle measures a CLOB in UTF-16 code units. seerdb counts code points, which truncates reads."""
    return len(value.encode("utf-16-be")) // 2 if isinstance(value, str) else get_original_lob_size(value)


def convert_error(error: psycopg.Error, *arguments: Any, **options: Any) -> BackendError:
    """PostgreSQL has one SQLSTATE for a missing parent row (ORA-02291) and an existing child row (ORA-02292)."""
    if str(error).startswith("update or delete on table"):
        return BackendError("integrity constraint violated - child record found", ora_code=2292)
    return convert_original_error(error, *arguments, **options)


def patch_attribute(owner: object, name: str, value: object) -> None:
    if not hasattr(owner, name):
        raise SystemExit(f"unsupported seerdb version: attribute {name} does not exist")
    setattr(owner, name, value)


def patch_sql_constants(old: str, new: str) -> None:
    """Replaces text in every SQL constant of the PostgreSQL backend."""
    constants = {name: sql for name, sql in vars(postgres).items() if name.isupper() and isinstance(sql, str)}
    matching_constants = {name: sql for name, sql in constants.items() if old in sql}
    if not matching_constants:
        raise SystemExit(f"unsupported seerdb version: no SQL constant contains {old!r}")
    for name, sql in matching_constants.items():
        setattr(postgres, name, sql.replace(old, new))


def main() -> None:
    # The thin Rust driver supports only the 12c password verifier.
    patch_attribute(session, "make_challenge", functools.partial(auth.make_challenge, verifier_type=VFR_12C_SHA2))
    patch_attribute(tns, "VFR_11G_SHA1", VFR_12C_SHA2)
    # Debian's orafce has no such setting, and PostgreSQL 15 has no IS JSON.
    patch_sql_constants("SET orafce.oracle_compatibility_date_limit = off", "SET seerdb.date_limit = off")
    patch_sql_constants("ELSE $1 IS JSON END", "ELSE true END")
    # This window function blocks predicate pushdown, so a query of one table's columns would scan all schemas.
    window_expression = (
        "row_number() OVER (PARTITION BY c.table_schema, c.table_name, h.relid IS NULL ORDER BY c.ordinal_position)"
    )
    patch_sql_constants(window_expression, "c.ordinal_position")
    timeout_expression = "COALESCE(current_setting('seerdb.ddl_lock_timeout', true), '5s')"
    postgres._DDL_LOCK_TIMEOUT = f"SELECT set_config('lock_timeout', {timeout_expression}, true)"
    postgres._SQLSTATE_TO_ORA |= {"42710": 2264, "42P16": 2260, "40P01": 60}
    patch_attribute(framing.PacketStream, "read_packet", read_request)
    patch_attribute(tns, "_read_bind_rows", read_bind_rows)
    patch_attribute(tns, "_read_bind_value", read_bind_value)
    patch_attribute(tns, "_lob_value_size", get_lob_size)
    patch_attribute(postgres, "_backend_error", convert_error)
    patch_attribute(postgres, "PostgresBackend", EmulatorBackend)
    # seerdb reads its accounts from this variable.
    os.environ["MIRROR_USERS"] = os.environ.get("EMULATOR_USERS", "")
    launcher.main()


if __name__ == "__main__":
    main()
