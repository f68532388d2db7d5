//! Tests this build against a server: exports and imports boundary values and a small foreign key graph between
//! tables that it creates, and compares the source and target rows as the server returns them.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use serde::Serialize;

use crate::{
    bundle::TempBundle,
    engine::{ConnectOptions, Database, Target, TypeSample},
    error::{DatabaseErrorKind, bail, ensure},
    export,
    import::{self, ImportMode, ImportTarget},
    mapping::TableRules,
    runtime::{Context, NoProgress, shutdown::OnInterrupt},
    schema::Consistency,
};

#[derive(Debug, Serialize)]
pub struct SelftestItem {
    pub name: String,
    pub result: SelftestStatus,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SelftestStatus {
    Pass,
    Fail,
    /// The server rejects the type or one of its values.
    Unsupported,
}

/// A test case. Its tables are named `{t}…`, and are created once as the source and once as the target.
struct SelftestCase {
    name: String,
    table_suffixes: Vec<&'static str>,
    definitions: Vec<String>,
    insert_statements: Vec<String>,
    verification_sql: String,
    /// A statement that the target must reject after the import.
    rejected_sql: Option<&'static str>,
}

impl SelftestCase {
    fn from_type_sample(sample: &TypeSample) -> Self {
        let values = sample.values.iter().chain(&["NULL"]).enumerate();
        Self {
            name: sample.native_type.to_owned(),
            table_suffixes: vec![""],
            definitions: vec![format!("CREATE TABLE {{t}} (id INTEGER NOT NULL, v {} NULL)", sample.native_type)],
            insert_statements: values
                .map(|(id, value)| format!("INSERT INTO {{t}} (id, v) VALUES ({id}, {value})"))
                .collect(),
            verification_sql: format!("SELECT id, {} FROM {{t}} ORDER BY id", sample.text_expression),
            rejected_sql: None,
        }
    }

    fn for_foreign_keys() -> Self {
        let statements = |sql_texts: &[&str]| sql_texts.iter().map(|&sql| sql.to_owned()).collect();
        Self {
            name: "foreign keys".to_owned(),
            table_suffixes: vec!["c", "p"],
            definitions: statements(&[
                "CREATE TABLE {t}p (id INTEGER PRIMARY KEY, boss INTEGER NULL REFERENCES {t}p (id))",
                "CREATE TABLE {t}c (id INTEGER PRIMARY KEY, p INTEGER NOT NULL REFERENCES {t}p (id))",
            ]),
            insert_statements: statements(&[
                "INSERT INTO {t}p VALUES (2, NULL)",
                "INSERT INTO {t}p VALUES (1, 2)",
                "INSERT INTO {t}c VALUES (7, 1)",
            ]),
            verification_sql: "SELECT p.id, p.boss, c.id FROM {t}p p LEFT JOIN {t}c c ON c.p = p.id ORDER BY p.id"
                .to_owned(),
            rejected_sql: Some("INSERT INTO {t}c VALUES (7, 1)"),
        }
    }
}

struct SelftestRunner<'a> {
    context: Context<'a>,
    database: &'a dyn Database,
    target: Box<dyn Target>,
    cases: Vec<SelftestCase>,
    prefix: String,
}

pub fn run(context: Context, database: &dyn Database) -> Result<Vec<SelftestItem>> {
    let cases: Vec<_> = database
        .dialect()
        .list_type_samples()
        .iter()
        .map(SelftestCase::from_type_sample)
        .chain([SelftestCase::for_foreign_keys()])
        .collect();
    let prefix = format!("ibb_selftest_{}", &uuid::Uuid::new_v4().simple().to_string()[..6]);
    let connect_options = ConnectOptions { create_if_missing: true, ..ConnectOptions::default() };
    let context = Context { progress: &NoProgress, ..context };
    let mut runner =
        SelftestRunner { context, database, target: database.connect_target(connect_options)?, cases, prefix };
    let journal = import::find_internal_table(&mut *runner.target, &runner.prefix, None)?.name;
    let tables = (0..runner.cases.len())
        .flat_map(|case_index| runner.list_table_names(case_index))
        .flat_map(|(source_name, target_name)| [source_name, target_name]);
    let tables: Vec<_> = tables.chain([database.dialect().quote_name(&journal)]).collect();
    let cleanup_connection = Arc::new(Mutex::new(database.connect_target(connect_options)?));
    let drop_tables = move || {
        let mut cleanup_connection = cleanup_connection.lock().unwrap_or_else(PoisonError::into_inner);
        tables.iter().for_each(|table| drop(cleanup_connection.execute(&format!("DROP TABLE {table}"))));
    };
    let _on_interrupt = OnInterrupt::run(drop_tables.clone());
    let items = runner.run_cases();
    drop_tables();
    items
}

impl SelftestRunner<'_> {
    fn render_sql(&self, sql: &str, case_index: usize, side: char) -> String {
        sql.replace("{t}", &format!("{}_{side}{case_index}", self.prefix))
    }

    /// The source and target names of each table of a case.
    fn list_table_names(&self, case_index: usize) -> Vec<(String, String)> {
        let name = |suffix: &str, side| self.render_sql(&format!("{{t}}{suffix}"), case_index, side);
        self.cases[case_index].table_suffixes.iter().map(|suffix| (name(suffix, 'a'), name(suffix, 'b'))).collect()
    }

    fn run_cases(&mut self) -> Result<Vec<SelftestItem>> {
        let mut items = Vec::new();
        for case_index in 0..self.cases.len() {
            let (result, detail) = match self.create_tables(case_index) {
                Ok(()) => (SelftestStatus::Pass, String::new()),
                Err(error)
                    if matches!(
                        DatabaseErrorKind::from_error(&error),
                        DatabaseErrorKind::Permission | DatabaseErrorKind::Transient
                    ) =>
                {
                    return Err(error.context("cannot create the test tables"));
                }
                Err(error) => (SelftestStatus::Unsupported, format!("{error:#}")),
            };
            items.push(SelftestItem { name: self.cases[case_index].name.clone(), result, detail });
        }
        let supported_cases: Vec<_> =
            (0..items.len()).filter(|&case_index| items[case_index].result == SelftestStatus::Pass).collect();
        ensure!(
            !supported_cases.is_empty(),
            ServerError,
            "the server created none of the test tables: {}",
            items[0].detail
        );
        // If the combined transfer fails, transfer each case separately to find the ones that fail.
        let is_transferred = self.transfer_tables(&supported_cases).is_ok();
        for case_index in supported_cases {
            let transfer_result = if is_transferred { Ok(()) } else { self.transfer_tables(&[case_index]) };
            if let Err(error) = transfer_result.and_then(|()| self.verify_case(case_index)) {
                items[case_index].result = SelftestStatus::Fail;
                items[case_index].detail = format!("{error:#}");
            }
        }
        Ok(items)
    }

    fn create_tables(&mut self, case_index: usize) -> Result<()> {
        let case = &self.cases[case_index];
        let source =
            case.definitions.iter().chain(&case.insert_statements).map(|sql| self.render_sql(sql, case_index, 'a'));
        let statements: Vec<_> =
            source.chain(case.definitions.iter().map(|sql| self.render_sql(sql, case_index, 'b'))).collect();
        statements.iter().try_for_each(|sql| self.target.execute(sql).map(drop))
    }

    fn transfer_tables(&mut self, cases: &[usize]) -> Result<()> {
        let names: Vec<_> = cases.iter().flat_map(|&case_index| self.list_table_names(case_index)).collect();
        let bundle = TempBundle::new()?;
        let mut options = export::ExportOptions { storage: bundle.build_write_options(), ..Default::default() };
        options.table_selection.table = names.iter().map(|(source_name, _)| source_name.clone()).collect();
        options.read_options.consistency = Consistency::None;
        export::run(self.context, self.database, bundle.location(), &options)?;
        let mut options = import::ImportOptions::default();
        let settings = &mut options.settings;
        settings.mode = Some(ImportMode::Replace);
        settings.verify = true;
        settings.allow_origin = true;
        settings.journal = Some(self.prefix.clone());
        settings.tables.0.extend(names.into_iter().map(|(source_name, target_name)| {
            (source_name, TableRules { into: Some(target_name), ..TableRules::default() })
        }));
        let bundle = bundle.open("the test's bundle")?;
        let reports = import::run(self.context, &bundle, &[ImportTarget { database: self.database, options }])?;
        reports.into_iter().find_map(|report| report.error).map_or(Ok(()), |error| Err(error.into()))
    }

    fn verify_case(&mut self, case_index: usize) -> Result<()> {
        let [source_sql, target_sql] =
            ['a', 'b'].map(|side| self.render_sql(&self.cases[case_index].verification_sql, case_index, side));
        let source_rows = self.target.query(&source_sql)?;
        let target_rows = self.target.query(&target_sql)?;
        ensure!(
            source_rows.len() == target_rows.len(),
            VerificationFailed,
            "the target has {} rows; expected {}",
            target_rows.len(),
            source_rows.len()
        );
        if let Some((expected, actual)) =
            source_rows.iter().zip(&target_rows).find(|(expected, actual)| expected != actual)
        {
            let format_row = |row| format!("{row:?}").chars().take(200).collect::<String>();
            bail!(
                VerificationFailed,
                "the target has the row {}; expected {}",
                format_row(actual),
                format_row(expected)
            );
        }
        if let Some(sql) = self.cases[case_index].rejected_sql.map(|sql| self.render_sql(sql, case_index, 'b')) {
            ensure!(
                self.target.execute(&sql).is_err(),
                VerificationFailed,
                "the primary key is not enforced after the import"
            );
        }
        Ok(())
    }
}
