//! Files that contain row values, and that only their owner may therefore read.

use std::{
    fs::{File, OpenOptions},
    io,
    path::Path,
};

/// Opens `path` with `options`. A new file has mode 0600 from its creation, and an existing regular file gets that
/// mode before anything is written to it.
#[cfg(unix)]
pub fn open_private_file(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};

    const OWNER_ONLY: u32 = 0o600;
    let file = options.mode(OWNER_ONLY).open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() && metadata.permissions().mode() & 0o077 != 0 {
        file.set_permissions(PermissionsExt::from_mode(OWNER_ONLY))?;
    }
    Ok(file)
}

/// Opens `path` with `options`. The file inherits the access control list of its directory.
#[cfg(not(unix))]
pub fn open_private_file(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    options.open(path)
}
