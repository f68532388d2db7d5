-- The objects that oracle_emulator.py installs in seerdb's PostgreSQL database. `public` precedes `sys` in every
-- session's search path, so the views here shadow seerdb's views of the same name.
SET LOCAL search_path TO pg_catalog, sys;

CREATE OR REPLACE FUNCTION sys.parse_identifier(identifier text) RETURNS text LANGUAGE sql AS $$
    SELECT (parse_ident(identifier))[1]
$$;

CREATE OR REPLACE FUNCTION sys.is_constraint_disabled(constraint_id oid) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pg_trigger WHERE tgconstraint = constraint_id AND tgenabled = 'D')
$$;

-- PostgreSQL enforces a foreign key with triggers, so disabling those disables the key.
CREATE OR REPLACE FUNCTION sys.set_constraint_state(table_id regclass, constraint_name text, state text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    constraint_id oid := (SELECT oid FROM pg_constraint WHERE conrelid = table_id
        AND conname = sys.parse_identifier(constraint_name));
    trigger_row record;
BEGIN
    IF constraint_id IS NULL THEN
        RAISE 'ORA-02431: no such constraint (%)', constraint_name;
    END IF;
    IF (SELECT contype IN ('p', 'u') FROM pg_constraint WHERE oid = constraint_id) THEN
        RETURN;
    END IF;
    FOR trigger_row IN
        SELECT tgrelid::regclass AS owner_table, tgname FROM pg_trigger WHERE tgconstraint = constraint_id ORDER BY tgrelid
    LOOP
        EXECUTE format('ALTER TABLE %s %s TRIGGER %I',
            trigger_row.owner_table, split_part(state, ' ', 1), trigger_row.tgname);
    END LOOP;
    UPDATE pg_constraint SET convalidated = false WHERE oid = constraint_id;
    IF state IN ('ENABLE', 'ENABLE VALIDATE') THEN
        EXECUTE format('ALTER TABLE %s VALIDATE CONSTRAINT %s', table_id, constraint_name);
    END IF;
EXCEPTION WHEN foreign_key_violation THEN
    RAISE 'ORA-02298: cannot validate (%) - parent keys not found', constraint_name;
END $$;

CREATE OR REPLACE FUNCTION sys.assert_key_unreferenced(table_id regclass, constraint_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_constraint k JOIN pg_constraint f ON f.contype = 'f' AND f.conindid = k.conindid
            WHERE k.conrelid = table_id AND k.conname = sys.parse_identifier(constraint_name)
                AND NOT sys.is_constraint_disabled(f.oid)) THEN
        RAISE 'ORA-02297: cannot disable constraint (%) - dependencies exist', constraint_name;
    END IF;
END $$;

-- Existing rows may violate the key, so they are reinserted while its index is marked non-unique.
CREATE OR REPLACE FUNCTION sys.add_novalidate_key(table_id regclass, constraint_name text, statement text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    index_id oid;
BEGIN
    EXECUTE format('CREATE TEMPORARY TABLE saved_rows ON COMMIT DROP AS TABLE %1$s; DELETE FROM %1$s', table_id);
    EXECUTE statement;
    UPDATE pg_constraint SET convalidated = false
    WHERE conrelid = table_id AND conname = sys.parse_identifier(constraint_name)
    RETURNING conindid INTO index_id;
    UPDATE pg_index SET indisunique = false WHERE indexrelid = index_id;
    EXECUTE format('INSERT INTO %s TABLE saved_rows', table_id);
    UPDATE pg_index SET indisunique = true WHERE indexrelid = index_id;
END $$;

CREATE OR REPLACE FUNCTION sys.mark_index_unusable(index_id regclass) RETURNS void LANGUAGE sql AS $$
    UPDATE pg_index SET indisvalid = false, indisready = false WHERE indexrelid = index_id
$$;

-- Uses DELETE, because PostgreSQL rejects TRUNCATE even if the referencing foreign key is disabled.
-- Like Oracle's TRUNCATE, it fires no triggers and makes unusable indexes usable.
CREATE OR REPLACE FUNCTION sys.emulate_truncate(table_id regclass) RETURNS void LANGUAGE plpgsql
SET session_replication_role = replica AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_constraint WHERE confrelid = table_id AND conrelid <> table_id
            AND NOT sys.is_constraint_disabled(oid)) THEN
        RAISE 'ORA-02266: unique/primary keys in table referenced by enabled foreign keys';
    END IF;
    EXECUTE format('LOCK %1$s IN EXCLUSIVE MODE; DELETE FROM %1$s', table_id);
    IF EXISTS (SELECT FROM pg_index WHERE indrelid = table_id AND NOT indisvalid) THEN
        EXECUTE format('REINDEX TABLE %s', table_id);
    END IF;
END $$;

-- A PostgreSQL identity column cannot be `numeric`, so each is emulated by a sequence default and a row in this table.
CREATE TABLE IF NOT EXISTS sys.identity_columns (table_id oid PRIMARY KEY, identity_column name, generation_type text);

CREATE OR REPLACE FUNCTION sys.get_identity_sequence(table_id oid) RETURNS text LANGUAGE sql AS $$
    SELECT format('%s.%I', relnamespace::regnamespace, 'ISEQ$' || '$_' || table_id::text)
    FROM pg_class WHERE oid = table_id
$$;

CREATE OR REPLACE FUNCTION sys.add_identity_column(
    table_id regclass, identity_column text, generation_type text, options text
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE SEQUENCE %1$s %2$s OWNED BY %3$s.%4$s;
        ALTER TABLE %3$s ALTER %4$s SET DEFAULT nextval(%1$L), ALTER %4$s SET NOT NULL',
        sys.get_identity_sequence(table_id), options, table_id, identity_column);
    INSERT INTO sys.identity_columns VALUES (table_id, sys.parse_identifier(identity_column), generation_type);
END $$;

CREATE OR REPLACE FUNCTION sys.modify_identity_column(table_id regclass, generation_type text, start_value bigint)
RETURNS void LANGUAGE sql AS $$
    UPDATE sys.identity_columns SET generation_type = $2 WHERE table_id = $1;
    SELECT setval(sys.get_identity_sequence(table_id), start_value, false);
$$;

CREATE OR REPLACE FUNCTION sys.reject_identity_values(table_name text, column_list text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM sys.identity_columns WHERE table_id = to_regclass(table_name) AND generation_type = 'ALWAYS'
            AND (column_list IS NULL
                OR identity_column IN (SELECT sys.parse_identifier(c) FROM string_to_table(column_list, ',') c))) THEN
        RAISE 'ORA-32795: cannot insert into a generated always identity column';
    END IF;
END $$;

CREATE OR REPLACE VIEW public.all_tab_identity_cols AS
SELECT upper(t.relnamespace::regnamespace::text) AS owner, sys.ora_name(t.relname) AS table_name,
    sys.ora_column_name(t.oid, i.identity_column) AS column_name, i.generation_type,
    'ISEQ$$_' || t.oid::text AS sequence_name
FROM sys.identity_columns i JOIN pg_class t ON t.oid = i.table_id;

CREATE OR REPLACE FUNCTION sys.sys_extract_utc(zoned public.ora_tstz) RETURNS timestamp LANGUAGE sql AS $$
    SELECT zoned.utc AT TIME ZONE 'UTC'
$$;

-- seerdb stores UTC offsets, never time zone regions.
CREATE OR REPLACE FUNCTION sys.format_utc_offset(zoned public.ora_tstz) RETURNS varchar LANGUAGE sql AS $$
    SELECT CASE WHEN zoned.off < 0 THEN '-' ELSE '+' END || to_char(make_interval(secs => abs(zoned.off)), 'HH24:MI')
$$;

-- Translates a PostgreSQL default expression to an approximation of Oracle's syntax.
CREATE OR REPLACE FUNCTION sys.translate_default(expression text, owner text) RETURNS text LANGUAGE sql AS $$
    SELECT COALESCE(
        (SELECT format('"%s"."%s"."NEXTVAL"', owner, upper(m[1]))
         FROM regexp_match(expression, '^nextval\(''(?:\w+\.)?(\w+)''') m WHERE m IS NOT NULL),
        regexp_replace(expression, '::(character varying|\w+)', '', 'g'))
$$;

CREATE OR REPLACE VIEW public.all_tab_cols AS
SELECT c.owner, c.table_name, c.column_name, c.column_id,
    CASE a.atttypid::regtype::text WHEN 'xml' THEN 'XMLTYPE' WHEN 'jsonb' THEN 'JSON' WHEN 'boolean' THEN 'BOOLEAN'
        ELSE c.data_type END AS data_type,
    c.data_length, c.data_precision, (c.data_scale + 1024) % 2048 - 1024 AS data_scale,
    c.char_length, c.nullable, c.hidden_column, c.default_on_null, c.data_type_owner, c.char_used,
    sys.translate_default(pg_get_expr(d.adbin, d.adrelid), c.owner) AS data_default,
    CASE WHEN a.attgenerated = '' THEN 'NO' ELSE 'YES' END AS virtual_column,
    CASE WHEN (a.attrelid, a.attname) IN (SELECT table_id, identity_column FROM sys.identity_columns)
        THEN 'YES' ELSE 'NO' END AS identity_column,
    a.attnum AS internal_column_id, 'YES'::text AS user_generated
FROM sys.all_tab_cols c
CROSS JOIN LATERAL (
    SELECT a.attrelid, a.attnum, a.atttypid, a.attgenerated, a.attname
    FROM pg_class t JOIN pg_attribute a ON a.attrelid = t.oid
    WHERE t.relnamespace = to_regnamespace(c.owner) AND t.relname IN (c.table_name::name, lower(c.table_name)::name)
        AND a.attname IN (c.column_name::name, lower(c.column_name)::name)
    LIMIT 1) a
LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum;

CREATE OR REPLACE VIEW public.all_constraints AS
SELECT upper(n.nspname) AS owner, sys.ora_name(k.conname) AS constraint_name, sys.ora_name(t.relname) AS table_name,
    translate(k.contype::text, 'pufc', 'PURC') AS constraint_type, c.condition AS search_condition,
    upper(p.connamespace::regnamespace::text) AS r_owner, sys.ora_name(p.conname) AS r_constraint_name,
    CASE k.confdeltype WHEN 'c' THEN 'CASCADE' WHEN 'n' THEN 'SET NULL' WHEN 'a' THEN 'NO ACTION' END AS delete_rule,
    CASE WHEN sys.is_constraint_disabled(k.oid) THEN 'DISABLED' ELSE 'ENABLED' END AS status,
    CASE WHEN k.convalidated THEN 'VALIDATED' ELSE 'NOT VALIDATED' END AS validated,
    CASE WHEN k.condeferrable THEN 'DEFERRABLE' ELSE 'NOT DEFERRABLE' END AS deferrable,
    CASE WHEN k.condeferred THEN 'DEFERRED' ELSE 'IMMEDIATE' END AS deferred,
    CASE WHEN k.contype IN ('p', 'u') THEN sys.ora_name(k.conname) END AS index_name
FROM pg_constraint k
JOIN pg_class t ON t.oid = k.conrelid
JOIN pg_namespace n ON n.oid = t.relnamespace
LEFT JOIN sys.ora_check_conditions c ON c.relid = t.oid AND c.conname = k.conname
LEFT JOIN pg_constraint p ON k.contype = 'f' AND p.conindid = k.conindid AND p.contype IN ('p', 'u')
WHERE k.conname NOT LIKE 'ora\_%'
    -- Grants are not enforced, so a foreign key into another schema is visible only to its owner.
    AND (p.oid IS NULL OR p.connamespace = k.connamespace OR upper(n.nspname) = current_setting('seerdb.session_user'));

CREATE OR REPLACE VIEW public.all_indexes AS
SELECT upper(n.nspname) AS owner, sys.ora_name(i.relname) AS index_name, upper(n.nspname) AS table_owner,
    sys.ora_name(t.relname) AS table_name,
    CASE WHEN x.indisunique AND NOT EXISTS (
        SELECT FROM pg_constraint k WHERE k.conrelid = t.oid AND k.conindid = i.oid AND k.contype = 'u' AND NOT k.convalidated
    ) THEN 'UNIQUE' ELSE 'NONUNIQUE' END AS uniqueness,
    CASE WHEN x.indexprs IS NULL THEN 'NORMAL' ELSE 'FUNCTION-BASED NORMAL' END AS index_type,
    CASE WHEN x.indisvalid THEN 'VALID' ELSE 'UNUSABLE' END AS status, 'NO'::text AS partitioned
FROM pg_index x
JOIN pg_class i ON i.oid = x.indexrelid
JOIN pg_class t ON t.oid = x.indrelid
JOIN pg_namespace n ON n.oid = t.relnamespace;

CREATE OR REPLACE VIEW public.all_sequences AS
SELECT upper(n.nspname) AS sequence_owner, sys.ora_name(c.relname) AS sequence_name, s.seqmin::numeric AS min_value,
    s.seqmax::numeric AS max_value, s.seqincrement::numeric AS increment_by,
    CASE WHEN s.seqcycle THEN 'Y' ELSE 'N' END AS cycle_flag, 'N'::text AS order_flag, 0 AS cache_size,
    (xpath('//n/text()', query_to_xml(format(
        'SELECT last_value + CASE WHEN is_called THEN %s ELSE 0 END AS n FROM %I.%I', s.seqincrement, n.nspname, c.relname
    ), false, true, '')))[1]::text::numeric AS last_number
FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid JOIN pg_namespace n ON n.oid = c.relnamespace;

CREATE OR REPLACE VIEW public.user_segments AS
SELECT sys.ora_name(relname) AS segment_name, 'TABLE'::text AS segment_type, pg_table_size(oid) AS bytes
FROM pg_class WHERE relkind = 'r' AND relnamespace = to_regnamespace(current_setting('seerdb.session_user'));

CREATE TABLE IF NOT EXISTS sys.granted_privileges (grantee text, privilege text);

CREATE OR REPLACE VIEW public.session_privs AS
SELECT DISTINCT privilege FROM sys.granted_privileges WHERE grantee = current_setting('seerdb.session_user');
