//! A prepared statement over SQLite's C API. `rusqlite` looks up a value three or four times to read it, and copies
//! each value that it binds; this cursor does one lookup and can bind without copying.

#![expect(unsafe_code, reason = "calls the SQLite C API")]

use std::{
    ffi::{CStr, CString, c_int},
    ptr, slice,
};

use anyhow::Result;
use rusqlite::{Connection, ffi, types::ValueRef};

use super::error::classify_error;
use crate::error::ensure;

pub struct SqliteCursor<'a> {
    db: &'a Connection,
    statement: *mut ffi::sqlite3_stmt,
}

impl<'a> SqliteCursor<'a> {
    /// `db` must have been opened with `SQLITE_OPEN_NO_MUTEX`, under which an "unprotected" value may be read.
    pub fn open(db: &'a Connection, select: &str) -> Result<Self> {
        // `rusqlite` rejects a second statement, and reports the offset of a syntax error.
        db.prepare(select).map_err(classify_error)?;
        Self::prepare(db, select)
    }

    /// Like `open`, for SQL that is known to be one statement.
    pub fn prepare(db: &'a Connection, sql: &str) -> Result<Self> {
        let sql = CString::new(sql)?;
        let mut cursor = Self { db, statement: ptr::null_mut() };
        // SAFETY: the connection outlives the cursor, and the text ends in NUL.
        match unsafe { ffi::sqlite3_prepare_v2(db.handle(), sql.as_ptr(), -1, &mut cursor.statement, ptr::null_mut()) }
        {
            ffi::SQLITE_OK => Ok(cursor),
            code => Err(cursor.build_error(code)),
        }
    }

    /// Moves to the next row, if there is one.
    #[inline]
    pub fn step(&mut self) -> Result<bool> {
        // SAFETY: the statement is live, and no cell of it is borrowed.
        match unsafe { ffi::sqlite3_step(self.statement) } {
            ffi::SQLITE_ROW => Ok(true),
            ffi::SQLITE_DONE => Ok(false),
            code => Err(self.build_error(code)),
        }
    }

    /// Binds the parameter at `index`, counted from 0.
    ///
    /// # Safety
    /// With `is_borrowed`, the bytes of `value` must stay valid until the statement is next stepped and reset,
    /// and the parameter must be bound again before any later step.
    #[inline(always)]
    pub unsafe fn bind_parameter(&mut self, index: usize, value: ValueRef, is_borrowed: bool) -> Result<()> {
        let parameter_number = index as c_int + 1;
        let lifetime = if is_borrowed { ffi::SQLITE_STATIC() } else { ffi::SQLITE_TRANSIENT() };
        // SAFETY: the statement is live, SQLite checks the number, and the pointer of a slice is never null.
        let code = unsafe {
            match value {
                ValueRef::Null => ffi::sqlite3_bind_null(self.statement, parameter_number),
                ValueRef::Integer(integer) => ffi::sqlite3_bind_int64(self.statement, parameter_number, integer),
                ValueRef::Real(float) => ffi::sqlite3_bind_double(self.statement, parameter_number, float),
                ValueRef::Text(text) => {
                    let encoding = ffi::SQLITE_UTF8 as u8;
                    ffi::sqlite3_bind_text64(
                        self.statement,
                        parameter_number,
                        text.as_ptr().cast(),
                        text.len() as u64,
                        lifetime,
                        encoding,
                    )
                }
                ValueRef::Blob(bytes) => ffi::sqlite3_bind_blob64(
                    self.statement,
                    parameter_number,
                    bytes.as_ptr().cast(),
                    bytes.len() as u64,
                    lifetime,
                ),
            }
        };
        if code == ffi::SQLITE_OK { Ok(()) } else { Err(self.build_error(code)) }
    }

    /// Runs a statement that returns no rows, resets it, and returns the number of changed rows.
    pub fn execute(&mut self) -> Result<u64> {
        let result = self.step();
        // SAFETY: the statement is live. The result repeats that of the step.
        unsafe { ffi::sqlite3_reset(self.statement) };
        result.map(|_| self.db.changes())
    }

    /// Returns NULL if `column_index` is out of range.
    #[inline(always)]
    pub fn get_value(&mut self, column_index: usize) -> Result<ValueRef<'_>> {
        // SAFETY: SQLite checks `column_index`. The bytes are valid until the statement is next used, after the borrow ends.
        unsafe {
            let value = ffi::sqlite3_column_value(self.statement, column_index as c_int);
            let bytes = |start: *const u8| {
                ensure!(!start.is_null(), ResourceExhausted, "SQLite ran out of memory");
                Ok(slice::from_raw_parts(start, ffi::sqlite3_value_bytes(value) as usize))
            };
            Ok(match ffi::sqlite3_value_type(value) {
                ffi::SQLITE_INTEGER => ValueRef::Integer(ffi::sqlite3_value_int64(value)),
                ffi::SQLITE_FLOAT => ValueRef::Real(ffi::sqlite3_value_double(value)),
                ffi::SQLITE_TEXT => ValueRef::Text(bytes(ffi::sqlite3_value_text(value))?),
                ffi::SQLITE_BLOB if ffi::sqlite3_value_bytes(value) == 0 => ValueRef::Blob(&[]),
                ffi::SQLITE_BLOB => ValueRef::Blob(bytes(ffi::sqlite3_value_blob(value).cast())?),
                _ => ValueRef::Null,
            })
        }
    }

    #[cold]
    fn build_error(&self, code: c_int) -> anyhow::Error {
        // SAFETY: the message is never null, and is copied before the connection is used again.
        let message = unsafe { CStr::from_ptr(ffi::sqlite3_errmsg(self.db.handle())) }.to_string_lossy().into_owned();
        classify_error(rusqlite::Error::SqliteFailure(ffi::Error::new(code), Some(message)))
    }
}

impl Drop for SqliteCursor<'_> {
    fn drop(&mut self) {
        // SAFETY: nothing else holds the statement, and a null one is ignored.
        unsafe { ffi::sqlite3_finalize(self.statement) };
    }
}
