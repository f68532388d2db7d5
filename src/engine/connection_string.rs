//! Selects the engine for a connection string. No message repeats a connection string, as it may contain a password.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, ToSocketAddrs},
    path::{self, Path, PathBuf},
};

use anyhow::Result;

use super::{
    Database, SchemaModel,
    registry::{ENGINES, detect_engine},
};
use crate::error::bail;

/// Whether `text` is a connection string, rather than the path of a bundle.
pub fn is_connection_string(text: &str) -> bool {
    detect_engine(text).is_some()
}

pub fn open(connection_string: &str) -> Result<Box<dyn Database>> {
    if let Some(engine) = detect_engine(connection_string) {
        return (engine.open)(connection_string);
    }
    if Path::new(connection_string).is_file()
        && let Some(engine) = ENGINES.iter().find(|engine| engine.dialect.get_capabilities().is_embedded)
    {
        let scheme = engine.url_schemes[0];
        bail!(
            InvalidConnectionString,
            "to use a file as a {} database, write {scheme}:{connection_string}",
            engine.display_name
        );
    }
    let [forms @ .., last_form] = ENGINES.map(|engine| engine.example_url);
    bail!(InvalidConnectionString, "not a connection string; the forms are {} and {last_form}", forms.join(", "))
}

/// Whether a login with this connection string sends no secret that was meant for another server, and no empty
/// password, which would count as a failed login.
pub fn has_explicit_credentials(connection_string: &str, database: &dyn Database) -> bool {
    let lowercase = connection_string.to_lowercase().replace([' ', '_'], "");
    let login =
        lowercase.split_once("://").and_then(|(_, remainder)| remainder.rsplit_once('@')).map(|(login, _)| login);
    let has_password = login.and_then(|login| login.split_once(':')).is_some_and(|(_, password)| !password.is_empty());
    let keys = ["password=", "pwd=", "accesstoken=", "integratedsecurity=", "trustedconnection="];
    has_password || keys.iter().any(|key| lowercase.contains(key)) || database.allows_passwordless_login()
}

/// The location of a database, derived from its connection string without connecting.
#[derive(Clone, Debug)]
pub enum Endpoint {
    File(PathBuf),
    Server(ServerEndpoint),
}

#[derive(Clone, Debug)]
pub struct ServerEndpoint {
    host: String,
    /// A TCP port, or the name of a server instance.
    port: String,
    /// In lower case. One for each schema, where a schema takes the role of a database.
    database_names: Vec<String>,
}

impl Endpoint {
    pub fn from_database(database: &dyn Database) -> Self {
        if let Some(path) = database.get_file_path() {
            return Self::File(path.into());
        }
        let redacted_url = database.get_redacted_url().to_lowercase();
        let remainder = redacted_url.split_once("://").map_or(redacted_url.as_str(), |(_, remainder)| remainder);
        let (remainder, query) = remainder.split_once('?').unwrap_or((remainder, ""));
        let get_option = |key: &str| query.split('&').find_map(|option| option.strip_prefix(key)?.strip_prefix('='));
        let (authority, name) = remainder.split_once('/').unwrap_or((remainder, ""));
        let (user, server) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (host, port) = server
            .rsplit_once([':', '\\'])
            .filter(|(_, port)| !port.contains(']'))
            .unwrap_or((server, database.get_implied_port()));
        let name = get_option("sid").unwrap_or(name);
        let database_names = if database.dialect().get_capabilities().schema_model == SchemaModel::Namespace {
            vec![name.to_owned()]
        } else {
            get_option("schema").unwrap_or(user).split(',').map(|schema| format!("{name}/{schema}")).collect()
        };
        let host = host.trim_matches(['[', ']']).to_owned();
        Self::Server(ServerEndpoint { host, port: get_option("port").unwrap_or(port).to_owned(), database_names })
    }

    pub fn has_same_database_name(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Server(left), Self::Server(other))
            if left.database_names.iter().any(|name| other.database_names.contains(name)))
    }

    /// Whether both endpoints refer to the same database. May perform DNS lookups.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(left), Self::File(other)) => is_same_file(left, other),
            (Self::Server(left), Self::Server(right)) => {
                self.has_same_database_name(other) && left.port == right.port && is_same_host(&left.host, &right.host)
            }
            _ => false,
        }
    }
}

fn is_same_host(left: &str, right: &str) -> bool {
    if left == right {
        return true;
    }
    // A cloud gateway serves many servers from one public IP address, and distinguishes them by host name.
    let has_literal = [left, right].iter().any(|host| host.parse::<IpAddr>().is_ok());
    let is_conclusive = |address: &IpAddr| match address {
        IpAddr::V4(address) => has_literal || address.is_loopback() || address.is_private(),
        IpAddr::V6(address) => has_literal || address.is_unique_local(),
    };
    let addresses = resolve_host(right);
    resolve_host(left).iter().any(|address| addresses.contains(address) && is_conclusive(address))
}

/// Every loopback address, and a Unix socket, counts as 127.0.0.1.
fn resolve_host(host: &str) -> Vec<IpAddr> {
    let loopback = IpAddr::V4(Ipv4Addr::LOCALHOST);
    if ["", ".", "(local)"].contains(&host) {
        return vec![loopback];
    }
    let addresses = (host, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip().to_canonical());
    addresses.map(|address| if address.is_loopback() { loopback } else { address }).collect()
}

fn is_same_file(left: &Path, right: &Path) -> bool {
    #[cfg(unix)]
    if let (Ok(left), Ok(right)) = (fs::metadata(left), fs::metadata(right)) {
        use std::os::unix::fs::MetadataExt;
        return left.dev() == right.dev() && left.ino() == right.ino();
    }
    resolve_path(left) == resolve_path(right)
}

/// The canonical path of a file, which need not exist yet.
fn resolve_path(path: &Path) -> PathBuf {
    const MAX_LINK_COUNT: usize = 40;
    let mut path = path::absolute(path).unwrap_or_else(|_| path.to_owned());
    for _ in 0..MAX_LINK_COUNT {
        let Ok(destination) = fs::read_link(&path) else { break };
        path.pop();
        path.push(destination);
    }
    let in_canonical_directory = || Some(fs::canonicalize(path.parent()?).ok()?.join(path.file_name()?));
    fs::canonicalize(&path).ok().or_else(in_canonical_directory).unwrap_or(path)
}
