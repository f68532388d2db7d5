//! Resolves an alias in `tnsnames.ora`.
//!
//! The thin driver drops the character after a comment line, so it would miss `xerp` and offer that entry as `erp`.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use url::Url;

use super::descriptor::{DEFAULT_PORT, Service, build_descriptor};
use crate::error::{Classify, ErrorKind, ensure};

/// Ends a cycle of `IFILE` entries.
const MAX_INCLUDE_DEPTH: usize = 8;

/// The connect string for `alias`, or `None` if no directory is configured, which the driver reports.
pub fn resolve_alias(alias: &str) -> Result<Option<String>> {
    let get_variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let directory = get_variable("TNS_ADMIN").or_else(|| Some(get_variable("ORACLE_HOME")?.join("network/admin")));
    let Some(directory) = directory else { return Ok(None) };
    let entry = find_entry(&directory, "tnsnames.ora", alias, 0)?.with_context_as(ErrorKind::NotFound, || {
        format!("the alias {alias} is not in {}", directory.join("tnsnames.ora").display())
    })?;
    convert_entry(&entry).map(Some).with_context_as(ErrorKind::InvalidConnectionString, || {
        format!("cannot read the entry {alias} in tnsnames.ora; write it as (DESCRIPTION=(ADDRESS=…)(CONNECT_DATA=…))")
    })
}

/// As in the driver, the last definition wins.
fn find_entry(directory: &Path, file_name: &str, alias: &str, depth: usize) -> Result<Option<String>> {
    let path = directory.join(file_name);
    ensure!(
        depth <= MAX_INCLUDE_DEPTH,
        LimitExceeded,
        "IFILE entries nest over {MAX_INCLUDE_DEPTH} levels at {}",
        path.display()
    );
    let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    // Comments may be in any encoding.
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split('#').next()).collect();
    let text = lines.join("\n");
    let mut remainder = text.as_str();
    let mut entry = None;
    while let Some((names, after_names)) = remainder.split_once('=') {
        let value;
        (value, remainder) = split_value(after_names.trim_start());
        let has_name = |expected: &str| {
            names.split(|c: char| c == ',' || c.is_whitespace()).any(|name| name.eq_ignore_ascii_case(expected))
        };
        if has_name("ifile") {
            entry = find_entry(directory, value.trim_matches(['"', '\'']), alias, depth + 1)?.or(entry);
        } else if has_name(alias) {
            entry = Some(value.to_owned());
        }
    }
    Ok(entry)
}

/// A value ends with the first line on which its parentheses are balanced.
fn split_value(text: &str) -> (&str, &str) {
    let mut depth = 0_usize;
    let end = text.find(|c| {
        match c {
            '(' if text.starts_with('(') => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        c == '\n' && depth == 0
    });
    let (value, remainder) = text.split_at(end.unwrap_or(text.len()));
    (value.trim_end(), remainder)
}

/// Rewrites an Easy Connect entry that the driver would truncate as a full descriptor.
fn convert_entry(entry: &str) -> Result<String> {
    if entry.starts_with('(') {
        return Ok(entry.to_owned());
    }
    // The driver ignores the parameters too.
    let entry = entry.split('?').next().unwrap_or_default();
    let (protocol, location) = entry.split_once("//").unwrap_or(("", entry));
    let (server, service) = location.split_once('/').unwrap_or((location, ""));
    // The driver would look up an entry without a service as another alias.
    ensure!(!service.is_empty(), InvalidConnectionString, "the entry has no service name");
    if service.chars().all(|c| c.is_ascii_alphanumeric() || "_.:/".contains(c)) {
        return Ok(entry.to_owned());
    }
    let url = Url::parse(&format!("oracle://{server}"))?;
    let hosts = url.host_str().unwrap_or_default();
    let uses_tls = protocol.eq_ignore_ascii_case("tcps:");
    build_descriptor(hosts, url.port().unwrap_or(DEFAULT_PORT), Service::Name(service), uses_tls)
}
