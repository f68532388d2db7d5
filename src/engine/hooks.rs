//! Runs the job file's `before` and `after` SQL hooks.

use std::iter;

use anyhow::{Context, Result};

use super::{Dialect, Session};
use crate::{
    error::diagnostic,
    runtime::{self, format_count},
    sql::hooks::{Hook, ScriptBatch},
};

/// Performs the checks that need no server, such as for a missing file.
pub fn check_hooks(hooks: &[Hook], dialect: &dyn Dialect) -> Result<()> {
    hooks.iter().try_for_each(|hook| parse_batches(hook, dialect).map(drop))
}

/// Runs `hooks` in order, up to the first failure. The error gives the location, as the SQL may contain a password.
pub fn run_hooks(hooks: &[Hook], session: &mut dyn Session) -> Result<()> {
    let scripts = hooks.iter().map(|hook| parse_batches(hook, session.dialect())).collect::<Result<Vec<_>>>()?;
    for (hook_index, (hook, batches)) in hooks.iter().zip(scripts).enumerate() {
        for ScriptBatch { line_number: line, sql, repeat_count } in batches {
            let describe_location = || match hook {
                Hook::Sql(_) => {
                    format!(
                        "entry {} of {}, from line {line}",
                        hook_index + 1,
                        format_count(hooks.len() as u64, "hook")
                    )
                }
                Hook::File { file } => format!("{}, from line {line}", file.display()),
            };
            iter::repeat_n(&sql, repeat_count)
                .try_for_each(|sql| runtime::hide_sql_text(|| session.execute(sql)).map(drop))
                .map_err(|error| runtime::redact_server_message(error, [sql.as_str()]))
                .with_context(|| diagnostic!(HookFailed, "{}", describe_location()))?;
        }
    }
    Ok(())
}

fn parse_batches(hook: &Hook, dialect: &dyn Dialect) -> Result<Vec<ScriptBatch>> {
    hook.parse_batches(dialect.get_lexical_syntax(), dialect.get_capabilities().requires_single_statements)
}
