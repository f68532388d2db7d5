//! Oracle connection strings: `oracle://user@host:port/service`, or `oracle://user@alias` for a TNS alias.

use std::{env, fmt};

use anyhow::Result;
use encoding_rs::Encoding;
use url::Url;

use super::descriptor::{DEFAULT_PORT, Service, build_descriptor};
use crate::{
    engine::url::percent_decode,
    error::{Classify, ErrorKind, bail, ensure},
    schema::format_suggestion,
};

const OPTIONS: [&str; 9] = [
    "driver",
    "schema",
    "sid",
    "protocol",
    "wallet",
    "wallet_password",
    "allow_policies",
    "allow_partial",
    "stored_encoding",
];
const MALFORMED_MESSAGE: &str = "the Oracle connection string is neither oracle://user@host:1521/service nor \
    oracle://user@tns_alias; percent-encode any of / ? # @ in the password";

/// Has no `Debug`, so that it cannot print its password.
#[derive(Clone, Default)]
pub struct OracleConnectionString {
    pub user: String,
    pub password: String,
    /// `host:port`, or a TNS alias.
    server: String,
    service: String,
    sid: Option<String>,
    uses_tls: bool,
    /// `None` for a TNS alias.
    descriptor: Option<String>,
    pub wallet: Option<String>,
    pub wallet_password: String,
    pub uses_oci: bool,
    /// Read tables with their VPD and redaction policies applied.
    pub allows_policies: bool,
    /// Assume that the objects which the user cannot see do not matter.
    pub allows_partial: bool,
    /// The real encoding of the 8-bit text in a US7ASCII database.
    pub stored_encoding: Option<&'static Encoding>,
    /// The schemas to use instead of the user's own. The first is the default schema.
    pub schemas: Vec<String>,
}

impl OracleConnectionString {
    pub fn parse(text: &str) -> Result<Self> {
        let url = Url::parse(text).ok().context_as(ErrorKind::InvalidConnectionString, MALFORMED_MESSAGE)?;
        // Part of an unescaped password would otherwise be parsed as the host or the service.
        let has_unescaped_delimiter = url.fragment().is_some()
            || url.path().contains('@')
            || url.query().is_some_and(|query_string| query_string.contains('@'));
        let host = url
            .host_str()
            .filter(|host| !host.is_empty() && !has_unescaped_delimiter)
            .context_as(ErrorKind::InvalidConnectionString, MALFORMED_MESSAGE)?;
        let mut connection_string = Self {
            user: percent_decode(url.username()),
            password: url
                .password()
                .map(percent_decode)
                .or_else(|| env::var("ORACLE_PASSWORD").ok())
                .unwrap_or_default(),
            service: percent_decode(url.path().trim_start_matches('/')),
            ..Self::default()
        };
        for (key, value) in url.query().into_iter().flat_map(|query| query.split('&')).map(split_option) {
            match (key, value.as_str()) {
                ("driver", "thin" | "oci") => connection_string.uses_oci = value == "oci",
                ("driver", _) => bail!(InvalidConnectionString, "driver must be thin or oci"),
                ("protocol", "tcp" | "tcps") => connection_string.uses_tls = value == "tcps",
                ("protocol", _) => bail!(InvalidConnectionString, "protocol must be tcp or tcps"),
                ("allow_policies", "true" | "false") => connection_string.allows_policies = value == "true",
                ("allow_partial", "true" | "false") => connection_string.allows_partial = value == "true",
                ("allow_policies" | "allow_partial", _) => {
                    bail!(InvalidConnectionString, "{key} must be true or false")
                }
                ("stored_encoding", _) => {
                    let encoding =
                        Encoding::for_label(value.as_bytes()).filter(|candidate| candidate.is_ascii_compatible());
                    connection_string.stored_encoding = Some(encoding.context_as(
                        ErrorKind::InvalidConnectionString,
                        "stored_encoding must be a superset of ASCII, such as windows-1252 or utf-8",
                    )?);
                }
                ("schema", _) => connection_string.schemas = value.split(',').map(normalize_identifier).collect(),
                ("sid", _) => {
                    let previous_sid = connection_string.sid.replace(value);
                    ensure!(
                        previous_sid.is_none(),
                        InvalidConnectionString,
                        "the Oracle connection string has two sid options"
                    );
                }
                ("wallet", _) => connection_string.wallet = Some(value),
                ("wallet_password", _) => connection_string.wallet_password = value,
                _ => bail!(
                    InvalidConnectionString,
                    "the Oracle connection string has an unknown option (valid options: {}){}",
                    OPTIONS.join(", "),
                    format_suggestion(key, OPTIONS)
                ),
            }
        }
        let is_alias = connection_string.service.is_empty() && connection_string.sid.is_none();
        ensure!(!is_alias || url.port().is_none(), InvalidConnectionString, "the Oracle connection string has a port but no service"; hint = "add /service");
        ensure!(
            !(is_alias && connection_string.uses_tls),
            InvalidConnectionString,
            "a TNS alias sets its own protocol, in tnsnames.ora"
        );
        if is_alias {
            connection_string.server = host.to_owned();
            return Ok(connection_string);
        }
        let service = match &connection_string.sid {
            Some(_) if !connection_string.service.is_empty() => {
                bail!(InvalidConnectionString, "the Oracle connection string has both a service name and a sid")
            }
            Some(sid) => Service::Sid(sid),
            None => Service::Name(&connection_string.service),
        };
        let port = url.port().unwrap_or(DEFAULT_PORT);
        connection_string.descriptor = Some(build_descriptor(host, port, service, connection_string.uses_tls)?);
        connection_string.server = format!("{host}:{port}");
        Ok(connection_string)
    }

    /// The same server and password, for another user in their own schema.
    pub fn with_user(&self, user: String) -> Self {
        Self { user, schemas: Vec::new(), ..self.clone() }
    }

    /// Returns the argument for either driver: a full connect descriptor, or a TNS alias.
    pub fn get_connect_string(&self) -> &str {
        self.descriptor.as_deref().unwrap_or(&self.server)
    }

    pub fn get_alias(&self) -> Option<&str> {
        self.descriptor.is_none().then_some(&self.server)
    }
}

fn split_option(option: &str) -> (&str, String) {
    let (key, value) = option.split_once('=').unwrap_or((option, ""));
    (key, percent_decode(value))
}

/// Converts `name` to its form in the dictionary: upper case, unless it is quoted.
pub fn normalize_identifier(name: &str) -> String {
    name.strip_circumfix('"', '"').map_or_else(|| name.to_uppercase(), str::to_owned)
}

impl fmt::Display for OracleConnectionString {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format_component = |prefix: &str, text: &str, suffix: &str| match text {
            "" => String::new(),
            _ => format!("{prefix}{text}{suffix}"),
        };
        let sid = self.sid.iter().map(|sid| format!("sid={sid}"));
        let schemas = (!self.schemas.is_empty()).then(|| format!("schema={}", self.schemas.join(",")));
        let options = sid.chain(schemas).collect::<Vec<_>>().join("&");
        let user = format_component("", &self.user, "@");
        let service = format_component("/", &self.service, "");
        write!(f, "oracle://{user}{}{service}{}", self.server, format_component("?", &options, ""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn builds_connect_string_and_redacted_url() {
        for (location, expected_suffix, redacted_url) in [
            ("db/erp-test", "tcp)(HOST=db)(PORT=1521))(CONNECT_DATA=(SERVICE_NAME=erp-test)))", "db:1521/erp-test"),
            (
                "db:2484/s?protocol=tcps",
                "tcps)(HOST=db)(PORT=2484))(CONNECT_DATA=(SERVICE_NAME=s))(SECURITY=(SSL_SERVER_DN_MATCH=ON)))",
                "db:2484/s",
            ),
            ("PROD.world?schema=hr,%22Oe%22", "PROD.world", "PROD.world?schema=HR,Oe"),
            ("db?sid=XE&driver=oci", "(HOST=db)(PORT=1521))(CONNECT_DATA=(SID=XE)))", "db:1521?sid=XE"),
            ("[::1]/s", "(HOST=::1)(PORT=1521))(CONNECT_DATA=(SERVICE_NAME=s)))", "[::1]:1521/s"),
            (
                "a,b:1522/s:pooled/i-1",
                "(HOST=a)(PORT=1522))(ADDRESS=(PROTOCOL=tcp)(HOST=b)(PORT=1522))\
                 (CONNECT_DATA=(SERVICE_NAME=s)(SERVER=pooled)(INSTANCE_NAME=i-1)))",
                "a,b:1522/s:pooled/i-1",
            ),
        ] {
            let connection_string = OracleConnectionString::parse(&format!("oracle://me:p%40ss@{location}")).unwrap();
            assert!(
                connection_string.get_connect_string().ends_with(expected_suffix),
                "{}",
                connection_string.get_connect_string()
            );
            assert_eq!(connection_string.to_string(), format!("oracle://me@{redacted_url}"));
            assert_eq!(connection_string.password, "p@ss");
        }
    }

    #[test]
    fn rejects_ambiguous_database_names() {
        let names = ["db/erp?sid=XE", "db?sid=", "db?sid=a&sid=b", "db/erp)(SID=x", "db/erp%20test", "db/erp:test"];
        for location in names {
            assert!(OracleConnectionString::parse(&format!("oracle://me:secret@{location}")).is_err(), "{location}");
        }
    }

    #[test]
    fn rejects_unescaped_password_without_printing_it() {
        for password in ["12/secret", "12#secret", "12?secret", "se/cret"] {
            let error = OracleConnectionString::parse(&format!("oracle://me:{password}@db/orcl")).err().unwrap();
            assert!(!format!("{error:#}").contains("cret"), "{error:#}");
        }
    }
}
