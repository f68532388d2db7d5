//! Parses PostgreSQL connection strings with libpq's precedence: the URL or keyword string, then `PG…` variables, then
//! the password file.

use std::{collections::BTreeMap, env, fmt, fs, path::PathBuf, time::Duration};

use anyhow::Result;

use crate::{
    engine::url::percent_decode,
    error::{Classify, ErrorKind, bail, ensure},
    schema::format_suggestion,
};

/// Each supported keyword, with the environment variable that supplies its default.
const KEYWORDS: [(&str, &str); 16] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("stall_timeout", "IBB_PG_STALL_TIMEOUT"),
    ("large_objects", "IBB_PG_LARGE_OBJECTS"),
];

/// Has no `Debug`, so that it cannot print its password.
#[derive(Clone)]
pub struct PostgresConnectionString {
    settings: BTreeMap<String, String>,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub database: String,
}

impl PostgresConnectionString {
    pub fn parse(text: &str) -> Result<Self> {
        let mut settings = match text.split_once("://").filter(|(scheme, _)| !scheme.contains('=')) {
            Some((_, remaining)) => parse_url_settings(remaining),
            None => parse_keyword_settings(text).context_as(
                ErrorKind::InvalidConnectionString,
                "the PostgreSQL connection string is neither a URL nor keyword=value pairs",
            )?,
        };
        settings.retain(|_, value| !value.is_empty());
        if let Some(unknown) = settings.keys().find(|key| KEYWORDS.iter().all(|(known, _)| known != key)) {
            let known = KEYWORDS.map(|(keyword, _)| keyword);
            // Part of an unescaped password can be parsed as a keyword, so the message never includes `unknown`.
            match format_suggestion(unknown, known).as_str() {
                "" => {
                    bail!(InvalidConnectionString, "the PostgreSQL connection string has an unknown option"; hint = format!("the supported options are {}", known.join(", ")))
                }
                hint => bail!(InvalidConnectionString, "the PostgreSQL connection string has an unknown option{hint}"),
            }
        }
        for (keyword, variable) in KEYWORDS {
            if let Some(value) = env::var(variable).ok().filter(|value| !value.is_empty()) {
                settings.entry(keyword.to_owned()).or_insert(value);
            }
        }
        let port = settings.get("port").map_or(Ok(5432), |port| port.parse());
        let Ok(port) = port else {
            bail!(InvalidConnectionString, "the PostgreSQL connection string has no valid port"; hint = "in a URL, percent-encode the password");
        };
        let host = settings.get("host").or(settings.get("hostaddr")).cloned().unwrap_or_else(|| find_local_host(port));
        ensure!(!host.contains(','), InvalidConnectionString, "the PostgreSQL connection string must name one host");
        let user = settings.get("user").cloned().map_or_else(whoami::username, Ok)?;
        let database = settings.get("dbname").unwrap_or(&user).clone();
        Ok(Self { settings, host, port, user, database })
    }

    pub fn get_setting(&self, keyword: &str) -> Option<&str> {
        self.settings.get(keyword).map(String::as_str)
    }

    /// A setting in seconds. `None` if it is 0, which means no limit.
    pub fn get_timeout(&self, keyword: &str, default: Duration) -> Result<Option<Duration>> {
        let seconds = self.get_setting(keyword).map_or(Ok(default.as_secs() as u32), str::parse);
        let seconds = seconds
            .with_context_as(ErrorKind::InvalidConnectionString, || format!("{keyword} is not a number of seconds"))?;
        Ok((seconds > 0).then(|| Duration::from_secs(seconds.into())))
    }

    pub fn is_socket(&self) -> bool {
        self.host.starts_with('/')
    }

    pub fn find_password(&self) -> Option<String> {
        self.get_setting("password").map(str::to_owned).or_else(|| {
            let default_path = if cfg!(windows) {
                env::var_os("APPDATA").map(|directory| PathBuf::from(directory).join("postgresql/pgpass.conf"))
            } else {
                env::home_dir().map(|home| home.join(".pgpass"))
            };
            let lines = fs::read_to_string(self.get_setting("passfile").map(PathBuf::from).or(default_path)?).ok()?;
            lines.lines().find_map(|line| self.parse_password_line(line))
        })
    }

    fn parse_password_line(&self, line: &str) -> Option<String> {
        let mut fields = vec![String::new()];
        let mut chars = line.chars();
        while let Some(c) = chars.next() {
            match c {
                ':' => fields.push(String::new()),
                '\\' => fields.last_mut()?.extend(chars.next()),
                _ => fields.last_mut()?.push(c),
            }
        }
        let host = if self.is_socket() { "localhost" } else { &self.host };
        let expected = [host, &self.port.to_string(), &self.database, &self.user];
        let matches = fields.iter().zip(expected).all(|(field, expected)| field == "*" || field == expected);
        if matches { fields.into_iter().nth(4) } else { None }
    }
}

impl fmt::Display for PostgresConnectionString {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, user, database, .. } = self;
        match host {
            _ if self.is_socket() => write!(f, "postgres://{user}@/{database}?host={host}&port={port}"),
            _ if host.contains(':') => write!(f, "postgres://{user}@[{host}]:{port}/{database}"),
            _ => write!(f, "postgres://{user}@{host}:{port}/{database}"),
        }
    }
}

fn find_local_host(port: u16) -> String {
    let has_socket = |directory: &&str| PathBuf::from(directory).join(format!(".s.PGSQL.{port}")).exists();
    ["/var/run/postgresql", "/tmp"].into_iter().find(has_socket).unwrap_or("localhost").to_owned()
}

/// The `url` crate rejects forms that libpq allows, such as a user with no host.
fn parse_url_settings(remaining: &str) -> BTreeMap<String, String> {
    // A password with an unescaped `/` or `?` must not be parsed as part of the host or the database name.
    let before_query = remaining
        .find('?')
        .filter(|&index| remaining[index..].contains('=') && remaining[..index].contains('/'))
        .unwrap_or(remaining.len());
    let (login, remaining) = remaining[..before_query]
        .rfind('@')
        .map_or(("", remaining), |index| (&remaining[..index], &remaining[index + 1..]));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (remaining, query) = remaining.split_once('?').unwrap_or((remaining, ""));
    let (server, database) = remaining.split_once('/').unwrap_or((remaining, ""));
    let (host, port) = server.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((server, ""));
    let parts = [
        ("user", user),
        ("password", password),
        ("host", host.trim_matches(['[', ']'])),
        ("port", port),
        ("dbname", database),
    ];
    let options = query.split('&').map(|parameter| parameter.split_once('=').unwrap_or((parameter, "")));
    parts.into_iter().chain(options).map(|(key, value)| (percent_decode(key), percent_decode(value))).collect()
}

fn parse_keyword_settings(mut text: &str) -> Option<BTreeMap<String, String>> {
    let mut settings = BTreeMap::new();
    while !text.trim().is_empty() {
        let (key, remaining) = text.split_once('=')?;
        let quoted = remaining.trim_start().strip_prefix('\'');
        let mut chars = quoted.unwrap_or(remaining.trim_start()).chars();
        let mut value = String::new();
        while let Some(c) = chars.next().filter(|&c| if quoted.is_some() { c != '\'' } else { !c.is_whitespace() }) {
            value.push(if c == '\\' { chars.next()? } else { c });
        }
        settings.insert(key.trim().to_owned(), value);
        text = chars.as_str();
    }
    Some(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_url_and_keyword_forms_and_redacts_password() {
        for (text, password) in [
            ("postgres://me:p%40ss@db.example:6432/shop?sslmode=require", "p@ss"),
            ("postgresql://me:a/b@c?d@db.example:6432/shop", "a/b@c?d"),
            (r"host=db.example port = 6432 user=me dbname=shop password='it\'s so'", "it's so"),
        ] {
            let connection_string = PostgresConnectionString::parse(text).unwrap();
            assert_eq!(connection_string.to_string(), "postgres://me@db.example:6432/shop");
            assert_eq!(connection_string.find_password().unwrap(), password);
        }
    }

    #[test]
    fn password_file_lines_match_by_field() {
        let connection_string = PostgresConnectionString::parse("postgres://me@db.example:5432/shop").unwrap();
        assert_eq!(connection_string.parse_password_line(r"db.example:*:shop:me:a\:b").unwrap(), "a:b");
        assert_eq!(connection_string.parse_password_line("db.example:5432:other:me:x"), None);
    }
}
