//! Every command with its flags and their enumerated values, as the Bash completion script lists them.

use std::collections::BTreeSet;

use super::assert_contains_golden_lines;
use crate::support::{TestDirectory, tests};

fn commands_keep_their_flags_and_values() {
    let output = TestDirectory::new().run_ibb(&["completions", "bash"]);
    let mut actual = BTreeSet::new();
    let mut command = "";
    let mut flag = "";
    for line in output.assert_success().stdout.lines().map(str::trim) {
        let quoted_words = || line.split('"').nth(1).unwrap().split_whitespace();
        match line.strip_suffix(')') {
            Some(label) if label.starts_with("ibb") => command = label.rsplit("__").next().unwrap(),
            Some(label) if label.starts_with('-') => flag = label,
            _ if line.starts_with("opts=") => actual.extend(quoted_words().map(|word| format!("{command} {word}"))),
            _ if line.contains("compgen -W") && !line.contains("${opts}") => {
                actual.extend(quoted_words().map(|value| format!("{command} {flag} {value}")));
            }
            _ => {}
        }
    }
    // Placeholders such as `<TARGETS>...` are not typed.
    actual.retain(|line| !line.contains(['<', '[']));
    assert_contains_golden_lines("flags.txt", &actual);
}

tests![commands_keep_their_flags_and_values];
