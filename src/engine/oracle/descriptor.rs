//! Builds Oracle Net connect descriptors.
//!
//! The thin driver reads an Easy Connect name only up to its first character outside `[A-Za-z0-9_.]` and ignores the
//! rest, so `erp-test` would connect to `erp`. It reads every value of a full descriptor completely.

use std::fmt::Write;

use anyhow::Result;

use crate::error::ensure;

/// OCI takes its keepalive and its timeouts from here. The thin driver is configured separately.
const NETWORK_OPTIONS: &str = "(ENABLE=BROKEN)(EXPIRE_TIME=1)(CONNECT_TIMEOUT=60)(TRANSPORT_CONNECT_TIMEOUT=30)";
const SERVER_TYPES: [&str; 3] = ["dedicated", "shared", "pooled"];
pub const DEFAULT_PORT: u16 = 1521;

pub enum Service<'a> {
    /// In Easy Connect syntax: `service_name[:server_type][/instance_name]`.
    Name(&'a str),
    Sid(&'a str),
}

/// `hosts` is a comma-separated list, in failover order.
pub fn build_descriptor(hosts: &str, port: u16, service: Service, uses_tls: bool) -> Result<String> {
    let protocol = if uses_tls { "tcps" } else { "tcp" };
    let mut descriptor = format!("(DESCRIPTION={NETWORK_OPTIONS}");
    for host in hosts.split(',') {
        let host = format_parameter("HOST", host.trim_matches(['[', ']']))?;
        write!(descriptor, "(ADDRESS=(PROTOCOL={protocol}){host}(PORT={port}))")?;
    }
    write!(descriptor, "(CONNECT_DATA={})", format_connect_data(service)?)?;
    // OCI matches the certificate's name by default only for Easy Connect strings.
    if uses_tls {
        descriptor.push_str("(SECURITY=(SSL_SERVER_DN_MATCH=ON))");
    }
    Ok(descriptor + ")")
}

fn format_connect_data(service: Service) -> Result<String> {
    let text = match service {
        Service::Sid(sid) => return format_parameter("SID", sid),
        Service::Name(text) => text,
    };
    let (text, instance_name) = split_suffix(text, '/');
    let (service_name, server_type) = split_suffix(text, ':');
    let mut connect_data = format_parameter("SERVICE_NAME", service_name)?;
    if let Some(server_type) = server_type {
        ensure!(
            SERVER_TYPES.iter().any(|known| known.eq_ignore_ascii_case(server_type)),
            InvalidConnectionString,
            "the server type after the service name must be one of: {}",
            SERVER_TYPES.join(", ")
        );
        connect_data += &format_parameter("SERVER", server_type)?;
    }
    if let Some(instance_name) = instance_name.filter(|name| !name.is_empty()) {
        connect_data += &format_parameter("INSTANCE_NAME", instance_name)?;
    }
    Ok(connect_data)
}

fn split_suffix(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(prefix, suffix)| (prefix, Some(suffix)))
}

/// The error omits `value`, which may be part of an unescaped password.
fn format_parameter(key: &str, value: &str) -> Result<String> {
    let is_reserved = |c: char| c.is_whitespace() || c.is_control() || "()=\"'\\#,/".contains(c);
    ensure!(
        !value.is_empty() && !value.contains(is_reserved),
        InvalidConnectionString,
        "the {key} of an Oracle connection string must not be empty, or contain white space or any of ( ) = \" ' \\ # , /"
    );
    Ok(format!("({key}={value})"))
}
