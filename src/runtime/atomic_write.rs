//! Replaces a file atomically, so that a failed write leaves the existing file unchanged.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use anyhow::Result;

use super::open_private_file;
use crate::error::{Classify, ErrorKind, ensure};

/// An existing file keeps its permissions. If `path` is a symbolic link, the link's target is replaced.
pub fn replace_file(path: &Path, content: &mut impl Read) -> Result<()> {
    replace_with(path, content, |temporary_path| {
        let file = File::create_new(temporary_path)?;
        fs::metadata(path).map_or(Ok(()), |existing| file.set_permissions(existing.permissions()))?;
        Ok(file)
    })
}

/// Like [`replace_file`], but only the owner may read the result, whatever the permissions of an existing file.
pub fn replace_private_file(path: &Path, content: &mut impl Read) -> Result<()> {
    replace_with(path, content, |temporary_path| {
        open_private_file(temporary_path, File::options().write(true).create_new(true))
    })
}

fn replace_with(path: &Path, content: &mut impl Read, create_file: impl Fn(&Path) -> io::Result<File>) -> Result<()> {
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let directory = path.parent().context_as(ErrorKind::IoError, "the path has no parent directory")?;
    ensure!(
        fs::metadata(&path).ok().is_none_or(|existing| existing.is_file()),
        IoError,
        "the path is not a regular file"
    );
    let mut temporary_file = tempfile::Builder::new().make_in(directory, create_file)?;
    io::copy(content, temporary_file.as_file_mut())?;
    temporary_file.as_file().sync_all()?;
    Ok(temporary_file.persist(path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failed_write_preserves_existing_file_and_removes_temporary_file() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("report");
        replace_file(&path, &mut &b"earlier"[..]).unwrap();
        let unreadable = File::options().write(true).open(&path).unwrap();
        assert!(replace_file(&path, &mut b"half".chain(unreadable)).is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), "earlier");
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }
}
