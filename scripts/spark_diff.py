"""Counts the rows that differ between two Parquet bundles, by key and row hash, on Spark.

spark-submit scripts/spark_diff.py OLD NEW

Prints the same counts as `ibb compare --json`. OLD and NEW are full, unencrypted bundles at any location that Spark
can read. Only keys and hashes are read; checksums and signatures are not verified.
"""

import json
import sys
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession, functions

TableManifest = dict[str, Any]

# Rows with equal keys and hashes are unchanged. Of the others, an old and a new row with the same key are an update.
COUNT_CHANGES_SQL = """
    WITH by_hash AS (
        SELECT key, count_if(side = 'old') old_count, count_if(side = 'new') new_count
        FROM {rows} GROUP BY key, hash),
    by_key AS (
        SELECT sum(old_count) old_count, sum(new_count) new_count, sum(least(old_count, new_count)) unchanged_count
        FROM by_hash GROUP BY key)
    SELECT sum(new_count - least(old_count, new_count)) inserted,
        sum(least(old_count, new_count) - unchanged_count) updated,
        sum(old_count - least(old_count, new_count)) deleted,
        sum(unchanged_count) unchanged
    FROM by_key"""


def read_table_manifests(spark: SparkSession, bundle: str) -> dict[str, TableManifest]:
    [(text,)] = spark.read.text(f"{bundle}/manifest.json", wholetext=True).collect()
    manifest = json.loads(text.removeprefix("\ufeff"))
    if manifest["format_version"] != 1 or manifest["features"]:
        sys.exit(f"{bundle} is not a full, unencrypted Parquet bundle of format 1")
    return {format_table_name(table): table for table in manifest["tables"]}


def format_table_name(table: TableManifest) -> str:
    schema = table.get("schema")
    return f"{schema}.{table['name']}" if schema else str(table["name"])


def list_hashed_columns(table: TableManifest) -> list[tuple[str, Any]]:
    columns = [table["columns"][index] for index in table["hashed"]]
    return [(column["name"], column["type"]) for column in columns]


def are_comparable(old_table: TableManifest, new_table: TableManifest) -> bool:
    return old_table["key"] == new_table["key"] and list_hashed_columns(old_table) == list_hashed_columns(new_table)


def quote_column(name: str) -> Column:
    return functions.col("`" + name.replace("`", "``") + "`")


def build_key_expressions(table: TableManifest) -> list[Column]:
    """Returns the key columns with their overflow and auxiliary values, or the row hash if the table has no key."""
    metadata_columns = table["own_columns"]
    overflow_values = functions.from_json(quote_column(metadata_columns["exact"]), "map<string, string>")
    expressions = []
    for column in table["columns"]:
        name = column["name"]
        if name not in table["key"]:
            continue
        is_padded = column["type"]["kind"] == "text" and column["type"]["fixed"]
        expressions.append(functions.rtrim(quote_column(name)) if is_padded else quote_column(name))
        expressions.append(overflow_values[name])
        for auxiliary_kind in ("nanos", "offsets"):
            if auxiliary_column := metadata_columns.get(auxiliary_kind, {}).get(name):
                expressions.append(quote_column(auxiliary_column))
    return expressions or [quote_column(metadata_columns["hash"])]


def read_row_hashes(spark: SparkSession, bundle: str, table: TableManifest, side: str) -> DataFrame:
    part_paths = [f"{bundle}/{part['path']}" for part in table["parts"]]
    key_fields = [expression.alias(f"k{index}") for index, expression in enumerate(build_key_expressions(table))]
    return spark.read.parquet(*part_paths).select(
        functions.struct(*key_fields).alias("key"),
        quote_column(table["own_columns"]["hash"]).alias("hash"),
        functions.lit(side).alias("side"),
    )


def count_changes(rows: DataFrame) -> dict[str, int]:
    [counts] = rows.sparkSession.sql(COUNT_CHANGES_SQL, rows=rows).collect()
    return {name: count or 0 for name, count in counts.asDict().items()}


def main(old_bundle: str, new_bundle: str) -> None:
    spark = SparkSession.builder.appName("ibb diff").config("spark.sql.caseSensitive", "true").getOrCreate()
    old_tables = read_table_manifests(spark, old_bundle)
    new_tables = read_table_manifests(spark, new_bundle)
    results = []
    for name in sorted(old_tables.keys() | new_tables.keys()):
        if name not in old_tables or name not in new_tables or not are_comparable(old_tables[name], new_tables[name]):
            sys.exit(f"{name} is missing from one bundle, or its columns or key differ; use ibb compare")
        old_rows = read_row_hashes(spark, old_bundle, old_tables[name], "old")
        new_rows = read_row_hashes(spark, new_bundle, new_tables[name], "new")
        results.append({"name": name, **count_changes(old_rows.union(new_rows))})
    print(json.dumps({"ok": True, "tables": results}, indent=2))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
