//! Parses SQL Server connection strings. The URL and ADO.NET formats take the same options.

use std::{collections::BTreeMap, env, fmt, time::Duration};

use anyhow::Result;
use mssql_tds::{
    connection::client_context::{ClientContext, TdsAuthenticationMethod},
    core::EncryptionSetting,
    message::login_options::ApplicationIntent,
};

use crate::{
    engine::{url::percent_decode, watchdog},
    error::{Classify, ErrorKind, bail, ensure},
    schema::format_suggestion,
};

/// Each option, followed by its aliases. Case, spaces and underscores are ignored.
const OPTIONS: [&[&str]; 19] = [
    &["server", "data_source", "address", "addr", "network_address"],
    &["database", "initial_catalog"],
    &["user", "user_id", "uid"],
    &["password", "pwd"],
    &["integrated_security", "trusted_connection"],
    &["authentication"],
    &["access_token"],
    &["server_spn"],
    &["encrypt"],
    &["trust_server_certificate"],
    &["host_name_in_certificate"],
    &["server_certificate"],
    &["application_name", "app"],
    &["application_intent"],
    &["multi_subnet_failover"],
    &["connect_timeout", "connection_timeout", "timeout"],
    &["stall_timeout"],
    &["allow_row_security"],
    &["allow_hidden_definitions"],
];

/// Options of other clients that are accepted and have no effect.
const IGNORED_OPTIONS: &str = "driver provider pooling minpoolsize maxpoolsize multipleactiveresultsets persistsecurityinfo \
    commandtimeout connectretrycount connectretryinterval packetsize workstationid enlist autotranslate";

const TOKEN_VARIABLE: &str = "IBB_MSSQL_ACCESS_TOKEN";

type OptionValues = BTreeMap<&'static str, String>;

/// Has no `Debug`, so that it cannot print its password.
#[derive(Clone)]
pub struct MssqlConnectionString {
    settings: OptionValues,
    /// `host`, `host,port` or `host\instance`, perhaps after a protocol such as `tcp:`.
    pub server: String,
    pub database: String,
}

impl MssqlConnectionString {
    pub fn parse(text: &str) -> Result<Self> {
        let pairs = match text.split_once("://").filter(|(scheme, _)| !scheme.contains('=')) {
            Some((_, remainder)) => parse_url_options(remainder)?,
            None => parse_ado_options(text).context_as(
                ErrorKind::InvalidConnectionString,
                "the SQL Server connection string is neither a URL nor Key=Value; pairs",
            )?,
        };
        let mut settings = OptionValues::new();
        for (key, value) in pairs.into_iter().filter(|(_, value)| !value.is_empty()) {
            settings.extend(resolve_option_name(&key)?.map(|option| (option, value)));
        }
        let server = settings
            .remove("server")
            .context_as(ErrorKind::InvalidConnectionString, "the SQL Server connection string names no server")?;
        let database = settings
            .remove("database")
            .context_as(ErrorKind::InvalidConnectionString, "the SQL Server connection string names no database")?;
        let connection_string = Self { settings, server, database };
        connection_string.build_client_context("")?;
        connection_string.get_stall_timeout()?;
        connection_string.allows_hidden_definitions()?;
        connection_string.allows_row_security().map(|_| connection_string)
    }

    /// Another database on the same server.
    pub fn with_database(&self, name: &str) -> Self {
        Self { database: name.to_owned(), ..self.clone() }
    }

    pub fn allows_row_security(&self) -> Result<bool> {
        self.parse_boolean_option("allow_row_security")
    }

    pub fn allows_hidden_definitions(&self) -> Result<bool> {
        self.parse_boolean_option("allow_hidden_definitions")
    }

    /// `None` if stall detection is off.
    pub fn get_stall_timeout(&self) -> Result<Option<Duration>> {
        let timeout = self.parse_seconds("stall_timeout")?.map(|seconds| Duration::from_secs(seconds.into()));
        Ok(Some(timeout.unwrap_or(watchdog::DEFAULT_TIMEOUT)).filter(|timeout| !timeout.is_zero()))
    }

    pub fn get_login_timeout(&self) -> Result<Duration> {
        let seconds = self.build_client_context("")?.connect_timeout;
        Ok(if seconds == 0 { Duration::MAX } else { Duration::from_secs(seconds.into()) })
    }

    fn parse_seconds(&self, option: &str) -> Result<Option<u32>> {
        let seconds = self.get_normalized_option(option).map(|text| text.parse());
        seconds.transpose().with_context_as(ErrorKind::InvalidConnectionString, || format!("{option} is not a number"))
    }

    fn get_option(&self, option: &str) -> Option<String> {
        self.settings.get(option).cloned()
    }

    fn get_normalized_option(&self, option: &str) -> Option<String> {
        self.settings.get(option).map(|value| normalize_keyword(value))
    }

    fn parse_boolean_option(&self, option: &str) -> Result<bool> {
        match self.get_normalized_option(option).as_deref() {
            Some("true" | "yes" | "1" | "sspi") => Ok(true),
            Some("false" | "no" | "0") | None => Ok(false),
            Some(_) => bail!(InvalidConnectionString, "{option} must be true or false"),
        }
    }

    /// The driver's settings. The server sees `program` at the end of the application's name.
    pub fn build_client_context(&self, program: &str) -> Result<ClientContext> {
        let mut login = ClientContext::with_data_source(&self.server);
        login.database.clone_from(&self.database);
        login.application_name =
            self.get_option("application_name").map_or(program.to_owned(), |name| format!("{name} {program}"));
        // A silent reconnection would lose locks and the snapshot.
        login.connect_retry_count = 0;
        login.packet_size = 16_000;
        login.connect_timeout = self.parse_seconds("connect_timeout")?.unwrap_or(30);
        login.multi_subnet_failover = Some(self.parse_boolean_option("multi_subnet_failover")?);
        login.application_intent = match self.get_normalized_option("application_intent").as_deref() {
            Some("readonly") => ApplicationIntent::ReadOnly,
            Some("readwrite") | None => ApplicationIntent::ReadWrite,
            Some(_) => bail!(InvalidConnectionString, "application_intent must be ReadOnly or ReadWrite"),
        };
        let encryption = &mut login.encryption_options;
        encryption.mode = match self.get_normalized_option("encrypt").as_deref() {
            Some("true" | "yes" | "mandatory") | None => EncryptionSetting::Required,
            Some("false" | "no" | "optional") => EncryptionSetting::PreferOff,
            Some("strict") => EncryptionSetting::Strict,
            Some(_) => bail!(InvalidConnectionString, "encrypt must be true, false or strict"),
        };
        encryption.trust_server_certificate = self.parse_boolean_option("trust_server_certificate")?;
        encryption.host_name_in_cert = self.get_option("host_name_in_certificate");
        encryption.server_certificate = self.get_option("server_certificate").map(Into::into);
        self.configure_authentication(&mut login).map(|()| login)
    }

    fn configure_authentication(&self, login: &mut ClientContext) -> Result<()> {
        let read_variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let uses_entra = self.get_normalized_option("authentication").is_some_and(|method| method != "sqlpassword");
        let user = self.get_option("user");
        let integrated = self.parse_boolean_option("integrated_security")?;
        let mut token = self.get_option("access_token");
        if token.is_none() && (uses_entra || (user.is_none() && !integrated)) {
            token = read_variable(TOKEN_VARIABLE);
        }
        ensure!(
            token.is_some() || !uses_entra, InvalidConnectionString, "Microsoft Entra logins require an access token";
            hint = format!(
                "set {TOKEN_VARIABLE}, for example to the output of \
                 `az account get-access-token --resource https://database.windows.net --query accessToken -o tsv`"
            )
        );
        login.server_spn = self.get_option("server_spn");
        login.tds_authentication_method = match user {
            _ if token.is_some() => TdsAuthenticationMethod::AccessToken,
            Some(user) if !integrated => {
                login.user_name = user;
                login.password =
                    self.get_option("password").or_else(|| read_variable("SQLCMDPASSWORD")).unwrap_or_default();
                TdsAuthenticationMethod::Password
            }
            _ => TdsAuthenticationMethod::SSPI,
        };
        login.access_token = token;
        Ok(())
    }
}

impl fmt::Display for MssqlConnectionString {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let user = self.get_option("user").map_or_default(|user| format!("{user}@"));
        let server = self.server.trim_prefix("tcp:");
        let (host, port) =
            server.split_once(',').map_or((server, String::new()), |(h, p)| (h, format!(":{}", p.trim())));
        let host = if host.matches(':').count() > 1 { format!("[{host}]") } else { host.to_owned() };
        write!(f, "mssql://{user}{host}{port}/{}", self.database)
    }
}

fn normalize_keyword(word: &str) -> String {
    word.to_lowercase().replace([' ', '_'], "")
}

/// `None` for an option that is ignored.
fn resolve_option_name(key: &str) -> Result<Option<&'static str>> {
    let normalized_key = normalize_keyword(key);
    let option = OPTIONS.iter().find(|names| names.iter().any(|name| normalize_keyword(name) == normalized_key));
    if option.is_some() || IGNORED_OPTIONS.split_whitespace().any(|name| name == normalized_key) {
        return Ok(option.map(|names| names[0]));
    }
    let known_options = OPTIONS.map(|names| names[0]);
    // Part of an unquoted password can be parsed as a key, so the message never includes `key`.
    match format_suggestion(&key.to_lowercase(), known_options).as_str() {
        "" => bail!(
            InvalidConnectionString,
            "the SQL Server connection string has an unknown option; the known ones are {}",
            known_options.join(", ")
        ),
        hint => bail!(InvalidConnectionString, "the SQL Server connection string has an unknown option{hint}"),
    }
}

/// Reads `user:password@host\instance:port/database?option=value`.
fn parse_url_options(url: &str) -> Result<Vec<(String, String)>> {
    let (location, query) = url.split_once('?').unwrap_or((url, ""));
    let (authority, database) = location.split_once('/').unwrap_or((location, ""));
    let (credentials, server) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (host, port) = match server.rsplit_once([':', ',']).filter(|(_, port)| !port.contains(']')) {
        Some((host, port)) => (host, Some(port.parse::<u16>())),
        None => (server, None),
    };
    let port = match port.transpose() {
        Ok(port) if !database.contains('@') => port,
        _ => bail!(
            InvalidConnectionString, "the SQL Server URL is not mssql://user:password@host:port/database";
            hint = "in a password, write / as %2F and ? as %3F"
        ),
    };
    let host = host.trim_start_matches('[').trim_end_matches(']');
    let server = port.map_or(host.to_owned(), |port| format!("{host},{port}"));
    let options =
        query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "true")));
    let parts = [("server", server.as_str()), ("database", database), ("user", user), ("password", password)];
    Ok(parts.into_iter().chain(options).map(|(key, value)| (percent_decode(key), percent_decode(value))).collect())
}

/// Parses `Key=value;Key="quoted";Key={braced}`. A closing delimiter is escaped by doubling it.
fn parse_ado_options(text: &str) -> Option<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    let mut remainder = text;
    loop {
        remainder = remainder.trim_start_matches([';', ' ', '\t', '\r', '\n']);
        if remainder.is_empty() {
            return Some(pairs);
        }
        let (key, after) = remainder.split_once('=').filter(|(key, _)| !key.contains(';'))?;
        let after = after.trim_start();
        let mut value = String::new();
        if let Some(close) =
            after.chars().next().and_then(|open| "\"'{".find(open)).map(|quote_index| ['"', '\'', '}'][quote_index])
        {
            remainder = &after[1..];
            loop {
                let (segment, tail) = remainder.split_once(close)?;
                value += segment;
                remainder = tail.trim_prefix(close);
                if remainder.len() == tail.len() {
                    break;
                }
                value.push(close);
            }
        } else {
            let (unquoted_value, tail) = after.split_once(';').unwrap_or((after, ""));
            value = unquoted_value.trim_end().to_owned();
            remainder = tail;
        }
        pairs.push((key.trim().to_owned(), value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_client_context(connection_string: &str) -> ClientContext {
        MssqlConnectionString::parse(connection_string).unwrap().build_client_context("ibb").unwrap()
    }

    #[test]
    fn parses_url_and_ado_formats_identically() {
        for connection_string in [
            "mssql://me:a%3B%22b@db.example:1444/My%20Shop?trust_server_certificate=true",
            r#"Server=db.example,1444; Initial Catalog=My Shop;User ID=me;Password="a;""b";TrustServerCertificate=True;"#,
            r#"Driver={ODBC Driver 18};Addr=db.example,1444;Database={My Shop};UID=me;PWD={a;"b};Trust Server Certificate=yes"#,
        ] {
            assert_eq!(
                MssqlConnectionString::parse(connection_string).unwrap().to_string(),
                "mssql://me@db.example:1444/My Shop"
            );
            let login = build_client_context(connection_string);
            assert_eq!((login.data_source.as_str(), login.password.as_str()), ("db.example,1444", "a;\"b"));
            assert!(login.encryption_options.trust_server_certificate);
        }
    }

    #[test]
    fn verifies_certificate_and_disables_reconnect_by_default() {
        let login = build_client_context(r"mssql://me@db.example\SALES/shop");
        assert_eq!((login.data_source.as_str(), login.connect_retry_count), (r"db.example\SALES", 0));
        assert_eq!(login.encryption_options.mode, EncryptionSetting::Required);
        assert!(!login.encryption_options.trust_server_certificate);
    }

    #[test]
    fn selects_authentication_method_from_connection_string() {
        for (connection_string, method) in [
            ("Server=h;Database=d;User ID=me;Integrated Security=SSPI", TdsAuthenticationMethod::SSPI),
            ("mssql://h/d?access_token=abc", TdsAuthenticationMethod::AccessToken),
            ("mssql://me@[::1]:1433/d", TdsAuthenticationMethod::Password),
        ] {
            assert_eq!(
                build_client_context(connection_string).tds_authentication_method,
                method,
                "{connection_string}"
            );
        }
    }

    #[test]
    fn errors_do_not_repeat_a_password() {
        for connection_string in [
            "mssql://me:hunter/two@h/d",
            "mssql://me:12/hunter@h/d",
            "mssql://me:hunter?two@h/d",
            "Server=h;Database=d;Password=a;hunter=two",
            "Server=h;Database=d;Password='hunter",
            "mssql://me:hunter@h",
        ] {
            assert!(
                !format!("{:#}", MssqlConnectionString::parse(connection_string).err().unwrap()).contains("hunter"),
                "{connection_string}"
            );
        }
    }
}
