//! Where the journal is stored, and which session holds the import lock.

use anyhow::Result;

use crate::schema::QualifiedName;

const SUFFIX_LENGTH: usize = 8;

pub trait JournalAccess {
    /// Lists the objects that are named `base_name`, with or without the suffix of [`add_suffix`].
    /// `schema` is the one that the user configured.
    fn inspect_internal_tables(&mut self, base_name: &str, schema: Option<&str>) -> Result<InternalTables>;

    /// Removes the write access that default privileges gave other roles to a table that was just created.
    fn restrict_writers(&mut self, _table: &QualifiedName) -> Result<()> {
        Ok(())
    }

    /// Lets this session read a journal without waiting for a running import. The result is only for display.
    fn allow_dirty_reads(&mut self) -> Result<()> {
        Ok(())
    }

    /// Marks this session, so that another one can pass `tag` to `terminate_session`.
    fn tag_session(&mut self, _tag: u32) -> Result<()> {
        Ok(())
    }

    /// Ends the session with this tag, if it still exists and this role may end it.
    fn terminate_session(&mut self, _tag: u32) -> Result<()> {
        Ok(())
    }

    /// The other sessions that belong to an import, or that hold a lock on a journal.
    fn list_import_sessions(&mut self) -> Result<Vec<ImportSession>> {
        Ok(Vec::new())
    }
}

pub struct InternalTables {
    pub role: String,
    /// The name to give a new table.
    pub new_name: QualifiedName,
    pub tables: Vec<InternalTable>,
}

#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default)]
pub struct InternalTable {
    #[serde(flatten)]
    pub name: QualifiedName,
    pub owner: String,
    pub is_owned: bool,
    /// This role owns it, or its owner is at least as privileged and grants this role write access.
    pub is_eligible: bool,
    pub is_readable: bool,
    /// Why accessing the table could execute another user's code, as in "has the trigger audit".
    pub hazard: Option<String>,
    /// The roles that can write to it and are not known to hold every privilege of this one.
    pub untrusted_writers: Vec<String>,
}

pub struct ImportSession {
    pub description: String,
    /// The SQL that terminates the session.
    pub kill_command: String,
}

/// A name for use where `base_name` belongs to another role or schema. It fits Oracle's 30 bytes.
pub fn add_suffix(base_name: &str, key: &str) -> String {
    format!("{base_name}_{}", &blake3::hash(key.as_bytes()).to_hex()[..SUFFIX_LENGTH])
}

pub fn has_base_name(name: &str, base_name: &str) -> bool {
    let is_suffix = |suffix: &str| suffix.len() == SUFFIX_LENGTH && suffix.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.strip_prefix(base_name)
        .is_some_and(|remainder| remainder.is_empty() || remainder.strip_prefix('_').is_some_and(is_suffix))
}
