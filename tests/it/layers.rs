//! Checks the dependencies between the top-level modules of `src/`, and that only `cli` acts on the whole process.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{TokenStream, TokenTree};

use crate::support::{get_repository_path, list_source_files, tests};

/// A module may use its own layer and those after it.
const LAYERS: [&[&str]; 14] = [
    &["lib", "main"],
    &["cli"],
    &["api", "config"],
    &["copy", "cutover", "inputs", "plan", "selftest"],
    &["export"],
    &["import"],
    &["compare", "swap", "external"],
    &["mapping", "diff"],
    &["engine"],
    &["bundle"],
    &["storage", "sql"],
    &["transform"],
    &["batch", "schema", "value"],
    &["runtime", "error"],
];

/// Each name, and the lowest layer that may use it.
const RESTRICTED_NAMES: [(&str, &str); 11] = [
    ("clap", "config"),
    ("process::exit", "cli"),
    ("process::abort", "cli"),
    ("set_hook", "cli"),
    ("rpassword", "cli"),
    ("print!", "cli"),
    ("println!", "cli"),
    ("eprint!", "cli"),
    ("eprintln!", "cli"),
    ("io::stdout", "cli"),
    ("io::stderr", "cli"),
];

fn get_layer_index(module: &str) -> usize {
    let layer_index = LAYERS.iter().position(|layer| layer.contains(&module));
    layer_index.unwrap_or_else(|| panic!("{module} is not in LAYERS"))
}

/// Collects the paths in `tokens`, with `a::{b, c}` expanded and with a macro's `!`.
fn collect_paths(tokens: TokenStream, prefix: &str, paths: &mut Vec<String>) {
    let mut path = prefix.to_owned();
    for token in tokens {
        match token {
            TokenTree::Ident(name) if path.ends_with("::") => path += &name.to_string(),
            TokenTree::Punct(punct) if matches!(punct.as_char(), ':' | '!') => path.push(punct.as_char()),
            TokenTree::Group(group) if path.ends_with("::") => collect_paths(group.stream(), &path, paths),
            TokenTree::Group(group) => collect_paths(group.stream(), "", paths),
            TokenTree::Ident(name) => paths.push(std::mem::replace(&mut path, name.to_string())),
            _ => paths.push(std::mem::replace(&mut path, prefix.to_owned())),
        }
    }
    paths.push(path);
}

/// Returns the top-level module, the file and the path, for each path in the source code. Paths end with `::`.
fn list_path_uses() -> Vec<(String, String, String)> {
    let mut uses = Vec::new();
    for file in list_source_files() {
        let relative_path = file.strip_prefix(get_repository_path("src")).unwrap().with_extension("");
        let module = relative_path.iter().next().unwrap().to_str().unwrap();
        let mut paths = Vec::new();
        let source = std::fs::read_to_string(&file).unwrap();
        // A unit test may use a higher layer, such as a real dialect.
        let code = source.split("\n#[cfg(test)]\nmod tests {").next().unwrap();
        collect_paths(code.parse().unwrap(), "", &mut paths);
        paths.retain(|path| !path.ends_with("::"));
        uses.extend(paths.into_iter().map(|path| (module.to_owned(), file.display().to_string(), path + "::")));
    }
    uses
}

fn modules_depend_downward_without_cycles() {
    let mut dependencies = BTreeMap::<_, BTreeSet<_>>::new();
    for (module, file, path) in list_path_uses() {
        let Some((dependency, _)) = path.strip_prefix("crate::").and_then(|path| path.split_once("::")) else {
            continue;
        };
        assert!(get_layer_index(dependency) >= get_layer_index(&module), "{file} uses {path}, of a higher layer");
        if dependency != module {
            dependencies.entry(module).or_default().insert(dependency.to_owned());
        }
    }
    assert!(dependencies["engine"].contains("schema"));
    // Removing leaves repeatedly empties an acyclic graph.
    for _ in 0..dependencies.len() {
        let previous = dependencies.clone();
        dependencies.retain(|_, modules| modules.iter().any(|module| previous.contains_key(module)));
    }
    assert!(dependencies.is_empty(), "these modules form or use a cycle: {:?}", dependencies.keys());
}

fn restricted_names_stay_in_their_layers() {
    // Failpoints exist only in debug builds.
    for (module, file, path) in list_path_uses().into_iter().filter(|(_, file, _)| !file.ends_with("failpoint.rs")) {
        for (name, lowest_module) in RESTRICTED_NAMES {
            let is_restricted = get_layer_index(&module) > get_layer_index(lowest_module);
            assert!(!is_restricted || !format!("::{path}").contains(&format!("::{name}::")), "{file} uses {name}");
        }
    }
}

tests!(modules_depend_downward_without_cycles, restricted_names_stay_in_their_layers);
