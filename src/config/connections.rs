//! `[connections]` and `[groups]`, and the resolution of `@name`.

use std::{collections::BTreeMap, env};

use anyhow::{Context, Result};
use serde::Deserialize;
use toml::{Table, Value};

use super::{Job, interpolation, merge};
use crate::{
    engine::{ConnectOptions, Database, STAGING_SUFFIX, connection_string},
    error::{Classify, ErrorKind, ensure},
    import::{
        MaskRequirement,
        guards::{self, MatchBasis, ProtectedDatabase},
    },
    schema::format_suggestion,
};

pub struct ResolvedConnection {
    /// Its name in the job file.
    pub name: Option<String>,
    pub database: Box<dyn Database>,
    /// Merged from every connection to the same database. Set only for targets.
    pub mask_requirement: MaskRequirement,
    groups: Vec<String>,
}

#[derive(Default)]
pub struct ConnectionRegistry {
    named: BTreeMap<String, ConnectionEntry>,
    groups: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConnectionEntry {
    url: String,
    #[serde(default)]
    read_only: bool,
    #[serde(default)]
    require_masked: MaskRequirement,
}

impl ConnectionRegistry {
    pub fn read(document: &Table) -> Result<Self> {
        let entries = |section| document.get(section).and_then(Value::as_table).into_iter().flatten();
        let mut registry = Self::default();
        for (name, value) in entries("connections") {
            let table = value.as_table().cloned().unwrap_or_else(|| Table::from_iter([("url".into(), value.clone())]));
            let named = table.try_into().map_err(|error| merge::convert_toml_error(&error, name));
            registry.named.insert(name.clone(), named.with_context(|| format!("the connection {name}"))?);
        }
        for (name, value) in entries("groups") {
            ensure!(!registry.named.contains_key(name), InvalidJobFile, "{name} is both a connection and a group");
            let member = |member: Value| {
                let member = member.as_str().unwrap_or_default().trim_start_matches('@');
                let hint = format_suggestion(member, registry.named.keys());
                ensure!(
                    registry.named.contains_key(member),
                    InvalidJobFile,
                    "the group {name} must list names from [connections]{hint}"
                );
                Ok(member.to_owned())
            };
            let members: Vec<_> = merge::to_list(value.clone()).into_iter().map(member).collect::<Result<_>>()?;
            ensure!(!members.is_empty(), InvalidJobFile, "the group {name} is empty");
            registry.groups.insert(name.clone(), members);
        }
        // `require_masked` under `[import.targets.NAME]` also applies to the database. `Job` reports invalid values.
        let by_target = document.get("import").and_then(|import| import.get("targets")?.as_table());
        for (name, options) in by_target.into_iter().flatten() {
            let Some(Ok(requirement)) = options.get("require_masked").cloned().map(Value::try_into) else { continue };
            for member in registry.resolve_members(name).unwrap_or_default() {
                registry.named.entry(member).and_modify(|named| named.require_masked.merge(&requirement));
            }
        }
        Ok(registry)
    }

    fn list_guarded(&self) -> Vec<(&String, &ConnectionEntry)> {
        self.named.iter().filter(|(_, named)| named.read_only || named.require_masked.is_enabled()).collect()
    }

    /// Fails if a target is `read_only`. Otherwise returns each target's requirement for masks.
    fn check_guards(&self, targets: &[(Option<&str>, &dyn Database)]) -> Result<Vec<MaskRequirement>> {
        let guarded = self.list_guarded();
        let protected: Vec<_> = guarded.iter().map(|(_, named)| named.open_without_prompt()).collect();
        let databases: Vec<_> = targets.iter().map(|(_, database)| *database).collect();
        let mut requirements = Vec::new();
        for (&(target_name, database), matches) in targets.iter().zip(guards::match_databases(&databases, protected)?) {
            let mut requirement = MaskRequirement::default();
            for (&(name, named), database_match) in guarded.iter().zip(matches) {
                let database_match =
                    if target_name == Some(name) { Some(MatchBasis::DatabaseIdentity) } else { database_match };
                let Some(database_match) = database_match else { continue };
                let basis = match database_match {
                    MatchBasis::DatabaseIdentity => "",
                    MatchBasis::ConnectionString => ", and has the same host, port and database name",
                };
                let label = database.get_redacted_url();
                ensure!(
                    !named.read_only,
                    ProtectedTarget,
                    "{label} cannot be a target: the job file's connection {name} is read_only{basis}"
                );
                requirement.merge(&named.require_masked);
            }
            requirements.push(requirement);
        }
        Ok(requirements)
    }

    pub fn is_group(&self, name: &str) -> bool {
        self.groups.contains_key(name)
    }

    /// The members of the group `name`, or the connection `name` itself.
    pub fn resolve_members(&self, name: &str) -> Result<Vec<String>> {
        let find_connection = || self.named.contains_key(name).then(|| vec![name.to_owned()]);
        self.groups.get(name).cloned().or_else(find_connection).with_context_as(ErrorKind::NotFound, || {
            let hint = format_suggestion(name, self.named.keys().chain(self.groups.keys()));
            format!("the job file has no connection or group `{name}`{hint}")
        })
    }
}

impl ConnectionEntry {
    /// `None` if the connection string is not valid without its unset variables.
    fn open_without_prompt(&self) -> Option<ProtectedDatabase> {
        let url = interpolation::expand_without_prompt(&self.url).ok()?;
        let database = connection_string::open(&url).ok()?;
        let mut variables = self.url.split("${").skip(1).filter_map(|suffix| Some(suffix.split_once('}')?.0));
        let can_log_in = variables.all(|name| env::var_os(name).is_some())
            && connection_string::has_explicit_credentials(&url, &*database);
        Some(ProtectedDatabase { database, can_log_in })
    }
}

impl ResolvedConnection {
    pub(super) fn has_name_or_group(&self, name: &str) -> bool {
        self.name.iter().chain(&self.groups).any(|candidate| candidate == name)
    }
}

impl Job {
    /// Whether `text` names a database, rather than a bundle.
    pub fn is_database(&self, text: &str) -> bool {
        text.starts_with('@') || connection_string::is_connection_string(text)
    }

    /// Resolves exactly one source database.
    pub fn resolve_source(&self, specifier: &str) -> Result<ResolvedConnection> {
        let [connection] = <[_; 1]>::try_from(self.resolve_databases(&[specifier.to_owned()])?)
            .ok()
            .with_context_as(ErrorKind::InvalidOption, || {
                format!("{specifier} is a group, but one database is expected")
            })?;
        Ok(connection)
    }

    /// Resolves the target databases, and checks `read_only` and `require_masked` for each.
    pub fn resolve_targets(&self, specifiers: &[String]) -> Result<Vec<ResolvedConnection>> {
        let mut targets = self.resolve_databases(specifiers)?;
        let databases: Vec<_> = targets.iter().map(|target| (target.name.as_deref(), &*target.database)).collect();
        let requirements = self.connections.check_guards(&databases)?;
        for (target, requirement) in targets.iter_mut().zip(requirements) {
            target.mask_requirement.merge(&requirement);
        }
        Ok(targets)
    }

    /// Applies `read_only` and `require_masked` to the staging database of `target`, which `--stage` and `swap` write.
    pub fn check_staging_guards(
        &self,
        target: &dyn Database,
        connect_options: ConnectOptions,
    ) -> Result<MaskRequirement> {
        let guarded = self.connections.list_guarded();
        if guarded.is_empty() {
            return Ok(MaskRequirement::default());
        }
        match target.open_swap(connect_options).and_then(|mut swap| swap.find_staging_database()) {
            Ok(Some(staging)) => Ok(self.connections.check_guards(&[(None, &*staging)])?.remove(0)),
            Err(error) if guarded.iter().any(|(_, named)| named.url.to_lowercase().contains(STAGING_SUFFIX)) => {
                Err(error)
            }
            // The job reports an unreachable target, and continues with the others.
            Ok(None) | Err(_) => Ok(MaskRequirement::default()),
        }
    }

    /// Resolves connection strings and `@name`s, and expands each group to its members.
    pub fn resolve_databases(&self, specifiers: &[String]) -> Result<Vec<ResolvedConnection>> {
        let mut connections: Vec<ResolvedConnection> = Vec::new();
        for specifier in specifiers {
            let Some(name) = specifier.strip_prefix('@') else {
                connections.push(self.build_connection(None, connection_string::open(specifier)?));
                continue;
            };
            ensure!(
                self.path.is_some(),
                NotFound,
                "{specifier} needs a job file, and there is no ibb.toml here";
                hint = "see --config"
            );
            for name in self.connections.resolve_members(name)? {
                if connections.iter().all(|previous| previous.name.as_ref() != Some(&name)) {
                    let open = || {
                        connection_string::open(
                            &self.variables.expand_connection_string(&self.connections.named[&name].url)?,
                        )
                    };
                    let database = open().with_context(|| format!("the connection {name}"))?;
                    connections.push(self.build_connection(Some(name), database));
                }
            }
        }
        for (index, connection) in connections.iter().enumerate() {
            let label = connection.database.get_redacted_url();
            ensure!(
                connections[..index].iter().all(|previous| previous.database.get_redacted_url() != label),
                InvalidOption,
                "{label} is named twice"
            );
        }
        Ok(connections)
    }

    /// A named connection's settings also apply when its connection string is given directly.
    fn build_connection(&self, name: Option<String>, database: Box<dyn Database>) -> ResolvedConnection {
        let get_label = |named: &ConnectionEntry| {
            named.open_without_prompt().map(|protected| protected.database.get_redacted_url())
        };
        let label = database.get_redacted_url();
        let name = name.or_else(|| {
            self.connections
                .named
                .iter()
                .find(|(_, named)| get_label(named).as_ref() == Some(&label))
                .map(|(name, _)| name.clone())
        });
        let groups = self
            .connections
            .groups
            .iter()
            .filter(|(_, members)| name.as_ref().is_some_and(|name| members.contains(name)));
        let groups = groups.map(|(group, _)| group.clone()).collect();
        ResolvedConnection { name, database, mask_requirement: MaskRequirement::default(), groups }
    }
}
