//! Detects targets that are the database of a `read_only` or `require_masked` connection.
//!
//! Databases are compared by server fingerprint, or by connection string if a server cannot be queried.

use std::{
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::{
    engine::{Database, connection_string::Endpoint},
    runtime,
};

/// The timeout for querying a protected server when a target has the same database name.
const IDENTITY_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout otherwise: a target with another name can be the protected database only through an alias.
const ALIAS_TIMEOUT: Duration = Duration::from_secs(2);

pub struct ProtectedDatabase {
    pub database: Box<dyn Database>,
    /// Whether its connection string includes all the credentials needed to log in.
    pub can_log_in: bool,
}

#[derive(Clone, Copy)]
pub enum MatchBasis {
    DatabaseIdentity,
    ConnectionString,
}

struct DatabaseIdentity {
    fingerprints: Vec<String>,
    instance_id: Option<String>,
}

impl DatabaseIdentity {
    fn read(database: &dyn Database) -> Result<Self> {
        let mut source = database.connect_source()?;
        Ok(Self { fingerprints: source.get_fingerprints()?, instance_id: source.get_instance_id().unwrap_or_default() })
    }

    fn is_same(&self, other: &Self) -> bool {
        let is_copy =
            self.instance_id.is_some() && other.instance_id.is_some() && self.instance_id != other.instance_id;
        !is_copy && self.fingerprints.iter().any(|fingerprint| other.fingerprints.contains(fingerprint))
    }
}

struct DatabaseDescription {
    engine: &'static str,
    label: String,
    endpoint: Endpoint,
    /// `None` if the server was not queried, or did not respond.
    identity: Option<DatabaseIdentity>,
}

/// An identity query in progress on a protected database.
struct IdentityProbe {
    description: DatabaseDescription,
    deadline: Instant,
    receiver: mpsc::Receiver<DatabaseIdentity>,
}

impl IdentityProbe {
    fn start(ProtectedDatabase { database, can_log_in }: ProtectedDatabase, targets: &[&dyn Database]) -> Self {
        let engine = database.dialect().name();
        let label = database.get_redacted_url();
        let endpoint = Endpoint::from_database(&*database);
        let candidates: Vec<_> = targets
            .iter()
            .filter(|target| target.dialect().name() == engine && target.get_redacted_url() != label)
            .collect();
        let has_same_name =
            candidates.iter().any(|target| Endpoint::from_database(**target).has_same_database_name(&endpoint));
        let deadline = Instant::now() + if has_same_name { IDENTITY_TIMEOUT } else { ALIAS_TIMEOUT };
        let (sender, receiver) = mpsc::channel();
        // A path identifies a file, which may be locked or not exist yet.
        if can_log_in && !candidates.is_empty() && matches!(endpoint, Endpoint::Server(_)) {
            // Detached, because a connection attempt cannot be cancelled.
            thread::spawn(move || DatabaseIdentity::read(&*database).map(|identity| sender.send(identity).is_ok()));
        }
        Self { description: DatabaseDescription { engine, label, endpoint, identity: None }, deadline, receiver }
    }

    fn finish(self) -> DatabaseDescription {
        let identity = self.receiver.recv_timeout(self.deadline.saturating_duration_since(Instant::now())).ok();
        DatabaseDescription { identity, ..self.description }
    }
}

/// For each target, whether it is each of the `protected` databases.
pub fn match_databases(
    targets: &[&dyn Database],
    protected: Vec<Option<ProtectedDatabase>>,
) -> Result<Vec<Vec<Option<MatchBasis>>>> {
    let probes: Vec<_> =
        protected.into_iter().map(|protected| Some(IdentityProbe::start(protected?, targets))).collect();
    let descriptions: Vec<_> = probes.into_iter().map(|probe| probe.map(IdentityProbe::finish)).collect();
    runtime::map_on_threads(targets.len(), targets, |target| {
        let endpoint = Endpoint::from_database(*target);
        let mut target_identity = None;
        let matches = descriptions.iter().map(|description| {
            let protected = description.as_ref().filter(|protected| protected.engine == target.dialect().name())?;
            if protected.label == target.get_redacted_url() {
                return Some(MatchBasis::DatabaseIdentity);
            }
            if let Some(identity) = &protected.identity
                && let Some(target_identity) =
                    target_identity.get_or_insert_with(|| DatabaseIdentity::read(*target).ok())
            {
                return identity.is_same(target_identity).then_some(MatchBasis::DatabaseIdentity);
            }
            let basis = if matches!(endpoint, Endpoint::File(_)) {
                MatchBasis::DatabaseIdentity
            } else {
                MatchBasis::ConnectionString
            };
            endpoint.is_same(&protected.endpoint).then_some(basis)
        });
        Ok(matches.collect())
    })
}
