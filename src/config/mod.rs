//! The job file: named connections, and options that flags can override.

mod connections;
pub mod init;
mod interpolation;
mod merge;
pub mod options;
mod pii_detection;
mod resolve;
mod settings;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use connections::ConnectionRegistry;
pub use connections::ResolvedConnection;
use interpolation::Variables;
use serde::{Serialize, de::DeserializeOwned};
pub use settings::Settings;
use toml::{Table, Value};

use crate::{
    error::{Classify, Diagnostic, ErrorKind, ensure, error},
    schema::format_suggestion,
};

const DEFAULT_PATH: &str = "ibb.toml";
const SECTIONS: [&str; 8] = ["connections", "groups", "export", "import", "compare", "delta", "bundle", "files"];
/// The subsection with the options for one connection or group.
const TARGETS: &str = "targets";
/// These keys contain SQL, in which `${…}` is not interpolated.
const HOOKS: [&str; 2] = ["before", "after"];

#[derive(Default)]
pub struct Job {
    pub path: Option<PathBuf>,
    /// The path of the file that `ibb init` will create.
    new_path: Option<PathBuf>,
    document: Table,
    connections: ConnectionRegistry,
    variables: Variables,
}

impl Job {
    /// Loads `path`, else `./ibb.toml` if it exists. The whole file is validated, whichever sections the command uses.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path.or(Some(Path::new(DEFAULT_PATH)).filter(|default_path| default_path.exists())) else {
            return Ok(Self::default());
        };
        let read = || Self::parse(&read_text(path)?, path);
        read().with_context_as(ErrorKind::InvalidJobFile, || format!("cannot use the job file {}", path.display()))
    }

    /// For `ibb init`, whose file need not exist yet.
    pub fn load_or_new(path: Option<&Path>) -> Result<Self> {
        match path.filter(|path| !path.exists()) {
            Some(path) => Ok(Self { new_path: Some(path.to_owned()), ..Self::default() }),
            None => Self::load(path),
        }
    }

    /// The path of the file, whether or not it exists yet.
    pub fn get_path(&self) -> &Path {
        self.path.as_deref().or(self.new_path.as_deref()).unwrap_or(Path::new(DEFAULT_PATH))
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        // The parser's own message would quote the line, with any password in it.
        let mut document = text.parse().map_err(|error: toml::de::Error| {
            let preceding_text = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or(text);
            error!(InvalidJobFile, "line {}: {}", preceding_text.matches('\n').count() + 1, error.message())
        })?;
        resolve_hook_paths(&mut document, path.parent().unwrap_or(path));
        let connections = ConnectionRegistry::read(&document)?;
        let job = Self { path: Some(path.to_owned()), document, connections, ..Self::default() };
        job.validate()?;
        Ok(job)
    }

    fn validate(&self) -> Result<()> {
        let known_keys: Vec<_> =
            merge::list_keys(&Settings::default())?.into_iter().chain(SECTIONS.map(str::to_owned)).collect();
        for (key, value) in &self.document {
            ensure!(
                known_keys.contains(key),
                InvalidJobFile,
                "`{key}` is not a section or a setting{}",
                format_suggestion(key, &known_keys)
            );
            ensure!(
                value.is_table() || !SECTIONS.contains(&key.as_str()),
                InvalidJobFile,
                "`{key}` must be a section: [{key}]"
            );
        }
        self.parse_without_variables::<options::RawExportOptions>("export")?;
        self.parse_without_variables::<options::RawBundleOpenOptions>("bundle")?;
        self.parse_without_variables::<options::RawExternalFileOptions>("files")?;
        self.parse_without_variables::<options::RawCompareOptions>("compare")?;
        self.parse_without_variables::<options::RawDeltaOptions>("delta")?;
        let mut import = self.get_section("import");
        let by_target = self.list_target_layers(import.remove(TARGETS), |_| true).context("[import]")?;
        let by_target = by_target.into_iter().map(|(name, layer)| (format!("import.{TARGETS}.{name}"), layer));
        for (name, layer) in by_target.chain([("import".to_owned(), import)]) {
            self.parse_table_without_variables::<options::RawImportOptions>(&name, layer)?;
        }
        Ok(())
    }

    fn get_section(&self, name: &str) -> Table {
        self.document.get(name).and_then(Value::as_table).cloned().unwrap_or_default()
    }

    /// Parses `section` without the keys that reference a variable, so that the user is not prompted.
    fn parse_without_variables<T: Serialize + DeserializeOwned + Default>(&self, section: &str) -> Result<T> {
        self.parse_table_without_variables(section, self.get_section(section))
    }

    fn parse_table_without_variables<T: Serialize + DeserializeOwned + Default>(
        &self,
        section: &str,
        mut file_options: Table,
    ) -> Result<T> {
        self.resolve_groups(&mut file_options)?;
        merge::parse_options(remove_variable_keys(file_options)).with_context(|| format!("[{section}]"))
    }

    /// Merges, in increasing precedence, the job file's `section`, its options for `target`, and `flags`.
    fn merge_options<T: Serialize + DeserializeOwned + Default>(
        &self,
        section: &str,
        target: Option<&ResolvedConnection>,
        flags: &T,
    ) -> Result<T> {
        self.select_options(section, target, flags, |_| true)
    }

    /// Like `merge_options`, with only the keys that satisfy `is_used`. The variables of the other keys are not read.
    fn select_options<T: Serialize + DeserializeOwned + Default>(
        &self,
        section: &str,
        target: Option<&ResolvedConnection>,
        flags: &T,
        is_used: impl Fn(&str) -> bool,
    ) -> Result<T> {
        let mut file_options = self.get_section(section);
        let by_target = if section == "import" { file_options.remove(TARGETS) } else { None };
        for (_, layer) in
            self.list_target_layers(by_target, |name| target.is_some_and(|target| target.has_name_or_group(name)))?
        {
            merge::merge_layers(&mut file_options, layer);
        }
        file_options.retain(|key, _| is_used(key));
        self.apply_flags(file_options, flags).with_context(|| format!("the job file's [{section}]"))
    }

    /// The job file's top-level keys, overridden by the global `flags`.
    pub fn resolve_settings(&self, flags: &Settings) -> Result<Settings> {
        let file_options = self.document.clone().into_iter().filter(|(key, _)| !SECTIONS.contains(&key.as_str()));
        self.apply_flags(file_options.collect(), flags).context("the job file")
    }

    fn apply_flags<T: Serialize + DeserializeOwned + Default>(&self, mut file_options: Table, flags: &T) -> Result<T> {
        let explicit_flags = merge::get_explicit_flags(flags)?;
        file_options.retain(|key, _| !merge::overrides_key(&explicit_flags, key));
        for (key, value) in file_options.iter_mut().filter(|(key, _)| !HOOKS.contains(&key.as_str())) {
            self.variables.expand_value(value).with_context(|| format!("`{key}`"))?;
        }
        merge::merge_layers(&mut file_options, explicit_flags);
        self.resolve_groups(&mut file_options)?;
        merge::parse_options(file_options)
    }

    /// The subsections of `targets` whose name satisfies `applies`: those of groups, then those of connections.
    fn list_target_layers(
        &self,
        by_target: Option<Value>,
        applies: impl Fn(&str) -> bool,
    ) -> Result<Vec<(String, Table)>> {
        let target_layers: std::collections::BTreeMap<String, Table> = by_target
            .map(Value::try_into)
            .transpose()
            .ok()
            .context_as(ErrorKind::InvalidJobFile, "`targets` must contain a section for each connection or group")?
            .unwrap_or_default();
        for name in target_layers.keys() {
            self.connections
                .resolve_members(name)
                .map_err(|error| Diagnostic { code: ErrorKind::InvalidJobFile, ..Diagnostic::from(&error) })
                .context("in `targets`")?;
        }
        let mut layers: Vec<_> = target_layers.into_iter().filter(|(name, _)| applies(name)).collect();
        layers.sort_by_key(|(name, _)| !self.connections.is_group(name));
        Ok(layers)
    }

    /// Turns `group` into the patterns of the tables that are in those groups.
    fn resolve_groups(&self, options: &mut Table) -> Result<()> {
        let Some(groups) = options.remove("group").map(merge::to_list) else { return Ok(()) };
        let export = self.get_section("export");
        let sections = export.get("tables").and_then(Value::as_table).into_iter().flatten();
        let table_groups: Vec<_> =
            sections.filter_map(|(pattern, rules)| Some((pattern, rules.get("group")?.as_str()?))).collect();
        let mut tables = options.remove("table").map_or_default(merge::to_list);
        for requested_group in groups.iter().map(|group| group.as_str().unwrap_or_default()) {
            let members: Vec<_> = table_groups.iter().filter(|(_, group)| *group == requested_group).collect();
            let hint = format_suggestion(requested_group, table_groups.iter().map(|(_, group)| group));
            ensure!(
                !members.is_empty(),
                InvalidJobFile,
                "no table under [export.tables] has the group `{requested_group}`{hint}"
            );
            tables.extend(members.into_iter().map(|(pattern, _)| Value::from(pattern.as_str())));
        }
        options.insert("table".to_owned(), tables.into());
        Ok(())
    }
}

fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path)?;
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!has_errors, InvalidJobFile, "the file is not valid text"; hint = "save it as UTF-8");
    Ok(text.into_owned())
}

fn remove_variable_keys(mut options: Table) -> Table {
    options.retain(|key, value| HOOKS.contains(&key) || !interpolation::has_variable(value));
    options
}

/// Resolves each hook's `file` against the job file's `directory`, not against the working directory.
fn resolve_hook_paths(table: &mut Table, directory: &Path) {
    for (key, value) in table {
        match value {
            _ if HOOKS.contains(&key.as_str()) => {
                let hooks = if let Value::Array(hooks) = value { &mut hooks[..] } else { std::slice::from_mut(value) };
                for file in hooks.iter_mut().filter_map(|hook| hook.get_mut("file")) {
                    if let Value::String(file) = file {
                        *file = directory.join(&*file).to_string_lossy().into_owned();
                    }
                }
            }
            Value::Table(inner) => resolve_hook_paths(inner, directory),
            _ => {}
        }
    }
}
