"""Reference implementation of the row hash in format.md.

Verifies every row of a Parquet bundle, and prints each table's row count and digest:

pip install blake3 pyarrow && python row_hash.py BUNDLE
"""

import json
import math
import re
import struct
import sys
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow.parquet
from blake3 import blake3

NANOS_PER_SECOND = 10**9
NANOS_PER_DAY = 86400 * NANOS_PER_SECOND
DAYS_PER_400_YEARS = 146097
TIMESTAMP_PATTERN = re.compile(r"(-?\d+)-(\d\d)-(\d\d) ?([\d:.]*)([+-]?)([\d:]*)")
INTERVAL_PATTERN = re.compile(r"P(?:(.+?)Y)?(?:([-\d]+)M)?(?:(.+?)D)?T?(?:(.+?)H)?(?:(.+?)M)?(?:(.+?)S)?")


def hash_row(encoded_row: bytes) -> bytes:
    padded_length = math.ceil(len(encoded_row) / 64) * 64
    return blake3(encoded_row.ljust(padded_length, b"\0")).digest(16)


def encode_sized(tag: int, data: bytes) -> bytes:
    if len(data) < 255:
        return struct.pack("<BB", tag, len(data)) + data
    return struct.pack("<BBI", tag, 255, len(data)) + data


def encode_number(text: str) -> bytes:
    sign = "-" if text.startswith("-") else ""
    integer_digits, _, fraction_digits = text.lstrip("-").partition(".")
    integer_digits = integer_digits.lstrip("0") or "0"
    fraction_digits = fraction_digits.rstrip("0")
    scale = len(fraction_digits)
    if len(integer_digits) <= 19 and scale <= 38:
        unscaled_value = int(sign + integer_digits + fraction_digits)
        if -(2**63) <= unscaled_value < 2**63:
            return struct.pack("<BBq", 3, scale, unscaled_value) if scale else struct.pack("<Bq", 2, unscaled_value)
    return encode_sized(4, f"{sign}{integer_digits}.{fraction_digits}".rstrip(".").encode())


def encode_timestamp(epoch_nanos: int, offset_seconds: int | None = None) -> bytes:
    fields = struct.pack("<qI", *divmod(epoch_nanos, NANOS_PER_SECOND))
    return b"\x08" + fields if offset_seconds is None else b"\x09" + fields + struct.pack("<i", offset_seconds)


def parse_time_nanos(text: str) -> int:
    """Parses HH:MM or HH:MM:SS.fff to nanoseconds. Empty `text` gives 0."""
    fields = zip(text.split(":"), (3600, 60, 1), strict=False)
    return sum(int(Decimal(field) * unit_seconds * NANOS_PER_SECOND) for field, unit_seconds in fields if field)


def encode_value(value_class: str, text: str, is_padded: bool = False) -> bytes:
    """Encodes a value from its class and text form. `is_padded` marks a fixed-length text column."""
    match value_class:
        case "null":
            return b"\x01"
        case "bool":
            return encode_number("1" if text == "true" else "0")
        case "int" | "number":
            return encode_number(text)
        case "float32" | "float64" if math.isnan(float(text)):
            return struct.pack("<BQ", 5, 0x7FF8_0000_0000_0000)
        case "float32":
            return struct.pack("<Bd", 5, *struct.unpack("f", struct.pack("f", float(text))))
        case "float64":
            return struct.pack("<Bd", 5, float(text))
        case "text" | "raw_text":
            data = text.encode() if value_class == "text" else bytes.fromhex(text)
            return encode_sized(6, data.rstrip(b" ") if is_padded else data)
        case "bytes":
            return encode_sized(7, bytes.fromhex(text))
        case "date" | "timestamp" | "zoned" if parsed := TIMESTAMP_PATTERN.fullmatch(text):
            year, month, day, time, offset_sign, offset = parsed.groups()
            # The Gregorian calendar repeats every 400 years, which maps any year into the range of `date`.
            cycle_count, year_in_cycle = divmod(int(year) - 2000, 400)
            equivalent_date = date(2000 + year_in_cycle, int(month), int(day))
            epoch_days = (equivalent_date - date(1970, 1, 1)).days + cycle_count * DAYS_PER_400_YEARS
            offset_nanos = -parse_time_nanos(offset) if offset_sign == "-" else parse_time_nanos(offset)
            epoch_nanos = epoch_days * NANOS_PER_DAY + parse_time_nanos(time) - offset_nanos
            return encode_timestamp(epoch_nanos, offset_nanos // NANOS_PER_SECOND if offset_sign else None)
        case "time":
            return struct.pack("<Bq", 10, parse_time_nanos(text))
        case "interval" if parsed := INTERVAL_PATTERN.fullmatch(text):
            years, months, days, hours, minutes, seconds = (Decimal(field or 0) for field in parsed.groups())
            # Decimal division truncates towards zero, so both results have the same sign.
            total_seconds, fraction = divmod(3600 * hours + 60 * minutes + seconds, 1)
            nanos = int(fraction * NANOS_PER_SECOND)
            return struct.pack("<Biiqi", 11, int(12 * years + months), int(days), int(total_seconds), nanos)
        case "uuid":
            return b"\x0c" + bytes.fromhex(text.replace("-", ""))
        case "special":
            return bytes([13, 1 + ["NaN", "Infinity", "-Infinity"].index(text)])
    raise ValueError(f"{text!r} is not a valid value of class {value_class}")


def encode_cell(row: dict[str, Any], column: dict[str, Any], metadata_columns: dict[str, Any]) -> bytes:
    """Encodes one value of a Parquet row from `column`, its auxiliary columns and the row's overflow values."""
    name = column["name"]
    kind = column["type"]["kind"]
    is_padded = column["type"].get("fixed", False)
    if overflow_value := json.loads(row[metadata_columns["exact"]] or "{}").get(name):
        [(value_class, text)] = overflow_value.items()
        return encode_value(value_class, text, is_padded and kind == "text")
    if (value := row[name]) is None:
        return encode_value("null", "")
    nanos = row.get(metadata_columns.get("nanos", {}).get(name), 0)
    offset_seconds = row.get(metadata_columns.get("offsets", {}).get(name), 0)
    match kind:
        case "bool" | "int" | "decimal":
            return encode_number(f"{Decimal(value):f}")
        case "float32" | "float64":
            return encode_value("float64", repr(value))
        case "binary":
            return encode_sized(7, value)
        case "date":
            return encode_timestamp(value * NANOS_PER_DAY)
        case "time":
            return struct.pack("<Bq", 10, value * 1000 + nanos)
        case "timestamp" | "instant" | "zoned":
            return encode_timestamp(value * 1000 + nanos, None if kind == "timestamp" else offset_seconds)
    return encode_value(kind if kind in ("number", "interval", "uuid") else "text", value, is_padded)


def read_rows(part_path: Path) -> Iterator[dict[str, Any]]:
    """Yields dates and times as integers, because Python's date types end at the year 9999."""
    part = pyarrow.parquet.read_table(part_path)
    columns = [
        column.cast(f"int{column.type.bit_width}") if pyarrow.types.is_temporal(column.type) else column
        for column in part.columns
    ]
    yield from pyarrow.table(columns, names=part.column_names).to_pylist()


def verify_bundle(bundle_directory: Path) -> None:
    for table in json.loads((bundle_directory / "manifest.json").read_bytes())["tables"]:
        metadata_columns = table["own_columns"]
        hashed_columns = [table["columns"][index] for index in table["hashed"]]
        row_count = 0
        digest = 0
        for row in (row for part in table["parts"] for row in read_rows(bundle_directory / part["path"])):
            row_count += 1
            row_hash = hash_row(b"".join(encode_cell(row, column, metadata_columns) for column in hashed_columns))
            if row_hash != row[metadata_columns["hash"]]:
                sys.exit(f"{table['name']}: row {row_count} does not match its stored hash")
            digest = (digest + int.from_bytes(row_hash, "little")) % 2**128
        print(table["name"], row_count, f"{digest:032x}")


if __name__ == "__main__":
    verify_bundle(Path(sys.argv[1]))
