//! Interpolates `${NAME}` from the environment or, if the variable is not set, from a prompt. A variable is
//! resolved only when it is used.

use std::{
    collections::HashMap,
    env,
    sync::{Mutex, PoisonError},
};

use anyhow::Result;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use toml::Value;

use crate::{
    error::{Classify, ErrorKind},
    runtime::process_hooks,
};

#[derive(Default)]
pub struct Variables {
    /// Cached, so that the user is prompted once for each variable.
    prompted_values: Mutex<HashMap<String, String>>,
}

impl Variables {
    fn resolve_variable(&self, name: &str) -> Result<String> {
        if let Some(value) = env::var_os(name) {
            return value
                .into_string()
                .ok()
                .with_context_as(ErrorKind::InvalidJobFile, || format!("the variable {name} is not Unicode"));
        }
        let mut prompted_values = self.prompted_values.lock().unwrap_or_else(PoisonError::into_inner);
        if !prompted_values.contains_key(name) {
            let value = process_hooks::prompt_secret(&format!("{name}: "))?
                .with_context_as(ErrorKind::InvalidJobFile, || {
                    format!("the variable {name} is not set, and there is no terminal to prompt on")
                })?;
            prompted_values.insert(name.to_owned(), value);
        }
        Ok(prompted_values[name].clone())
    }

    /// Interpolates a string, or each string of an array.
    pub fn expand_value(&self, value: &mut Value) -> Result<()> {
        match value {
            Value::String(text) => *text = expand_variables(text, |name, _, _| self.resolve_variable(name))?,
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.expand_value(item))?,
            _ => {}
        }
        Ok(())
    }

    pub fn expand_connection_string(&self, connection_string: &str) -> Result<String> {
        expand_variables(connection_string, |name, before, after| {
            Ok(escape_value(&self.resolve_variable(name)?, before, after))
        })
    }
}

/// Interpolates without prompting: an unset variable is replaced by its name. The result identifies the database.
pub fn expand_without_prompt(connection_string: &str) -> Result<String> {
    expand_variables(connection_string, |name, before, after| {
        Ok(escape_value(&env::var(name).unwrap_or_else(|_| name.to_owned()), before, after))
    })
}

/// Builds the connection string to store in a job file: `label`, which contains no secret, with a variable for
/// the password and with the URL options of `original`.
pub fn build_job_file_url(original: &str, label: &str) -> String {
    let is_secret =
        |text: &str| ["pass", "pwd", "secret", "token"].iter().any(|word| text.to_lowercase().contains(word));
    let mut template = escape_label(label).replace("${", "$${");
    if !label.contains("://") {
        return template;
    }
    let Some((_, remainder)) = original.split_once("://") else { return template };
    // An `@` in the options does not end the login.
    let query_start = remainder.find('?').filter(|&index| remainder[..index].contains('/')).unwrap_or(remainder.len());
    let (login, remainder) = remainder[..query_start]
        .rfind('@')
        .map_or(("", remainder), |index| (&remainder[..index], &remainder[index + 1..]));
    let options = remainder.split_once('?').into_iter().flat_map(|(_, query)| query.split('&'));
    let (secrets, options): (Vec<_>, Vec<_>) = options.partition(|option| is_secret(option));
    if login.contains(':') || !secrets.is_empty() {
        template = template.replacen('@', ":${SOURCE_PASSWORD}@", 1);
    }
    for option in options.into_iter().filter(|option| option.contains('=') && !label.contains(option)) {
        template = format!("{template}{}{option}", if template.contains('?') { '&' } else { '?' });
    }
    template
}

/// The user and the database may both contain `@`, so the login ends at the last one before the path.
fn split_login(url: &str) -> (&str, &str) {
    let Some(first_at_sign) =
        url.find('@').filter(|&index| !(url[..index].contains('/') && url[..index].contains('?')))
    else {
        return ("", url);
    };
    let authority_end = url[first_at_sign..].find('/').map_or(url.len(), |offset| first_at_sign + offset);
    let login_end = url[..authority_end].rfind('@').unwrap_or(first_at_sign);
    (&url[..login_end], &url[login_end + 1..])
}

/// A label contains the user and database names unescaped. A URL needs them percent-encoded.
fn escape_label(label: &str) -> String {
    const RESERVED: &AsciiSet = &CONTROLS.add(b'%').add(b'@').add(b':').add(b'/').add(b'?').add(b'#').add(b' ');
    let Some((scheme, remainder)) = label.split_once("://").filter(|(scheme, _)| !scheme.contains(':')) else {
        return label.to_owned();
    };
    let (user, location) = split_login(remainder);
    let login = if user.is_empty() { String::new() } else { format!("{}@", utf8_percent_encode(user, RESERVED)) };
    let Some((server, path)) = location.split_once('/').filter(|(server, _)| !server.contains('?')) else {
        return format!("{scheme}://{login}{location}");
    };
    let options_start = path.rfind('?').filter(|&index| path[index..].contains('=')).unwrap_or(path.len());
    let (database, options) = path.split_at(options_start);
    format!("{scheme}://{login}{server}/{}{options}", utf8_percent_encode(database, RESERVED))
}

pub fn has_variable(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains("${"),
        Value::Array(items) => items.iter().any(has_variable),
        _ => false,
    }
}

/// `resolve_variable` receives a variable's name, and the text before and after it. `$${` is the escape for `${`.
fn expand_variables(text: &str, resolve_variable: impl Fn(&str, &str, &str) -> Result<String>) -> Result<String> {
    let mut output = String::new();
    let mut remainder = text;
    while let Some((literal, after_opening)) = remainder.split_once("${") {
        output.push_str(literal);
        if literal.ends_with('$') {
            output.push('{');
            remainder = after_opening;
            continue;
        }
        let is_name =
            |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let (name, after) = (after_opening.split_once('}').filter(|(name, _)| is_name(name))).context_as(
            ErrorKind::InvalidJobFile,
            "`${` must be followed by a variable's name and `}`; write `$${` for those characters",
        )?;
        let resolve_variable = resolve_variable(name, &output, after)?;
        output.push_str(&resolve_variable);
        remainder = after;
    }
    Ok(output + remainder)
}

/// Escapes `value` for its position in a connection string, so that a password may contain any character.
fn escape_value(value: &str, before: &str, after: &str) -> String {
    let key = before.trim_end().to_lowercase();
    let key = key.strip_suffix('=').unwrap_or_default().trim_end();
    let is_password = key.ends_with("password") || key.ends_with("pwd");
    match before.split_once("://").filter(|(scheme, _)| !scheme.contains('=')) {
        Some((_, login)) if is_password || (!login.contains(['/', '@']) && after.contains('@')) => {
            utf8_percent_encode(value, NON_ALPHANUMERIC).to_string()
        }
        None if is_password && (before.contains(';') || after.contains(';')) => {
            format!("\"{}\"", value.replace('"', "\"\""))
        }
        None if is_password => format!("'{}'", value.replace('\\', "\\\\").replace('\'', "\\'")),
        _ => value.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn job_file_url_keeps_options_and_omits_password() {
        let label = "postgres://me@db:5432/x";
        let template = "postgres://me:${SOURCE_PASSWORD}@db:5432/x?sslmode=require";
        for original in ["postgres://me:a?b=c@d@db/x?sslmode=require", "postgres://me@db/x?password=a&sslmode=require"]
        {
            assert_eq!(build_job_file_url(original, label), template);
        }
        assert_eq!(build_job_file_url("host=db password=a", label), label);
    }

    #[test]
    fn reserved_characters_of_the_user_and_the_database_are_escaped() {
        for (original, label, expected) in [
            ("postgres://a%40b:c@db/x", "postgres://a@b@db:5432/x", "postgres://a%40b:${SOURCE_PASSWORD}@db:5432/x"),
            ("mssql://a%3A%25@db/x%40y%20z", "mssql://a:%@db/x@y z", "mssql://a%3A%25@db/x%40y%20z"),
            ("postgres://me@db/x?password=a@b", "postgres://me@db:1/x", "postgres://me:${SOURCE_PASSWORD}@db:1/x"),
            ("host=/tmp user=a@b", "postgres://a@b@/x?host=/tmp&port=1", "postgres://a%40b@/x?host=/tmp&port=1"),
            ("sqlite:a@b %.db", "sqlite:a@b %.db", "sqlite:a@b %.db"),
        ] {
            assert_eq!(build_job_file_url(original, label), expected);
        }
    }

    #[test]
    fn escapes_password_for_each_connection_string_syntax() {
        let value = |name: &str| if name == "P" { "a@b/;\"'%" } else { "db:1" };
        for (template, expanded) in [
            ("postgres://me:${P}@${HOST}/x", "postgres://me:a%40b%2F%3B%22%27%25@db:1/x"),
            ("postgres://${HOST}/x?password=${P}", "postgres://db:1/x?password=a%40b%2F%3B%22%27%25"),
            ("Server=${HOST};Pwd = ${P}", "Server=db:1;Pwd = \"a@b/;\"\"'%\""),
            ("host=h password=${P}", "host=h password='a@b/;\"\\'%'"),
            ("sqlite:$${P}$x", "sqlite:${P}$x"),
        ] {
            assert_eq!(
                expand_variables(template, |name, before, after| Ok(escape_value(value(name), before, after))).unwrap(),
                expanded
            );
        }
    }
}
