//! The list of engines. This is the only shared code that names them.

use anyhow::Result;

use super::{Database, Dialect, mssql, oracle, postgres, sqlite};

/// In the order in which they detect a connection string that has no URL scheme.
pub const ENGINES: [Engine; 4] = [mssql::ENGINE, oracle::ENGINE, postgres::ENGINE, sqlite::ENGINE];

pub const DIALECTS: [&dyn Dialect; ENGINES.len()] = {
    let mut dialects = [ENGINES[0].dialect; ENGINES.len()];
    let mut index = 1;
    while index < ENGINES.len() {
        dialects[index] = ENGINES[index].dialect;
        index += 1;
    }
    dialects
};

pub struct Engine {
    /// The product name, for messages. [`Dialect::name`] is the identifier.
    pub display_name: &'static str,
    pub dialect: &'static dyn Dialect,
    /// In lower case. The first is the canonical one.
    pub url_schemes: &'static [&'static str],
    pub example_url: &'static str,
    /// Whether a lower-case string without a known URL scheme is in this engine's `key=value` format.
    pub detect_keyword_format: fn(&str) -> bool,
    /// Parses a connection string, without connecting.
    pub open: fn(&str) -> Result<Box<dyn Database>>,
}

/// Finds a dialect by the name that manifests and `--dialect` use.
pub fn dialect(name: &str) -> Option<&'static dyn Dialect> {
    DIALECTS.into_iter().find(|dialect| dialect.name() == name)
}

pub fn detect_engine(connection_string: &str) -> Option<&'static Engine> {
    let lowercase = connection_string.to_lowercase();
    let scheme = lowercase.split_once(':').map_or("", |(scheme, _)| scheme);
    let engine_by_scheme = ENGINES.iter().find(|engine| engine.url_schemes.contains(&scheme));
    engine_by_scheme.or_else(|| ENGINES.iter().find(|engine| (engine.detect_keyword_format)(&lowercase)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn example_url_opens_its_own_engine() {
        for engine in ENGINES {
            let database = (detect_engine(engine.example_url).unwrap().open)(engine.example_url).unwrap();
            assert_eq!(database.dialect().name(), engine.dialect.name());
        }
    }

    #[test]
    fn url_scheme_takes_precedence_over_keywords() {
        for (connection_string, expected) in [
            ("Data Source=db;User Id=app", Some("mssql")),
            ("user=app dbname=shop", Some("postgres")),
            ("SQLite3:a;server=b host=c", Some("sqlite")),
            ("exports/shop", None),
        ] {
            assert_eq!(detect_engine(connection_string).map(|engine| engine.dialect.name()), expected);
        }
    }
}
