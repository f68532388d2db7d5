//! The path and type of every field that `--json` and `--log` write.

use std::{collections::BTreeSet, fs};

use serde_json::Value;

use super::assert_contains_golden_lines;
use crate::{
    servers::{Engine, TestDatabase},
    support::{TestDirectory, get_repository_path, tests},
};

/// Each label, expected exit code and command line. They run in order, and `OLD` and `NEW` are databases.
const COMMANDS: [(&str, i32, &str); 27] = [
    ("export", 0, "export OLD old"),
    ("export", 0, "export NEW new"),
    ("inspect", 0, "inspect old"),
    ("verify", 0, "verify old"),
    ("schema", 0, "schema old --dialect postgres"),
    ("plan-export", 0, "plan OLD"),
    ("plan-import", 0, "plan old sqlite:target.db --create"),
    ("import", 0, "import old sqlite:target.db --create --verify"),
    ("status", 0, "status sqlite:target.db"),
    ("dry-run", 0, "import old sqlite:target.db --mode replace --dry-run"),
    ("import-failure", 2, "import old sqlite:target.db"),
    ("compare", 1, "compare old new"),
    ("delta", 0, "delta old new delta"),
    ("inspect-delta", 0, "inspect delta"),
    ("import-delta", 0, "import delta sqlite:target.db"),
    ("sync", 0, "import old sqlite:target.db --mode sync"),
    ("stage", 0, "import new sqlite:target.db --stage"),
    ("swap", 0, "swap sqlite:target.db"),
    ("recover", 0, "recover sqlite:target.db"),
    ("copy", 0, "copy OLD sqlite:history.db --create --mode history"),
    ("selftest", 0, "selftest sqlite:selftest.db"),
    ("keygen", 0, "keygen key"),
    ("man", 0, "man manual"),
    ("demo", 0, "demo"),
    ("failure", 2, "verify missing"),
    ("init", 0, "init OLD"),
    ("init-update", 0, "init OLD --update"),
];

fn collect_fields(path: &str, value: &Value, fields: &mut BTreeSet<String>) {
    let type_name = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(text) => {
            if [".step", ".state", ".mode", ".kind"].iter().any(|suffix| path.ends_with(suffix)) {
                fields.insert(format!("{path} = {text}"));
            }
            "string"
        }
        Value::Array(items) => {
            items.iter().for_each(|item| collect_fields(&format!("{path}[]"), item, fields));
            "array"
        }
        Value::Object(members) => {
            members.iter().for_each(|(key, member)| collect_fields(&format!("{path}.{key}"), member, fields));
            "object"
        }
    };
    fields.insert(format!("{path}: {type_name}"));
}

fn json_and_log_keep_their_fields() {
    let read_script = |name: &str| fs::read_to_string(get_repository_path("fixtures/bundles").join(name)).unwrap();
    let old = TestDatabase::with_script(Engine::Sqlite, &read_script("shop.sql"));
    let new = TestDatabase::with_script(Engine::Sqlite, &(read_script("shop.sql") + &read_script("changes.sql")));
    let directory = TestDirectory::new();
    directory.write("selftest.db", "");
    let mut actual = BTreeSet::new();
    for (label, exit_code, command) in COMMANDS {
        let arguments = command.split(' ').map(|argument| match argument {
            "OLD" => old.url.as_str(),
            "NEW" => new.url.as_str(),
            _ => argument,
        });
        let arguments: Vec<_> = arguments.chain(["--json", "--log", "log.jsonl"]).collect();
        collect_fields(
            label,
            &directory.run_ibb(&arguments).assert_exit_code(exit_code, &[]).parse_json(),
            &mut actual,
        );
    }
    for line in directory.read("log.jsonl").lines() {
        collect_fields("log", &serde_json::from_str(line).unwrap(), &mut actual);
    }
    collect_fields("manifest", &directory.read_manifest("old"), &mut actual);
    collect_fields("delta-manifest", &directory.read_manifest("delta"), &mut actual);
    assert_contains_golden_lines("json-fields.txt", &actual);
}

tests![json_and_log_keep_their_fields];
