//! Runs the commands, queries and job files in the README and the how-to pages. Each connection string there is
//! replaced with the URL of a separate test database.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    servers::{Engine, TestDatabase},
    support::{CommandOutput, TestDirectory, build_python_command, get_repository_path, require_env, tests},
};

/// Has every table and column that the pages name.
const SALES: &str = r#"CREATE TABLE customer (id int PRIMARY KEY, last_name text, email text, phone text, "CreditLimit" int);
    CREATE TABLE settings (mail_server varchar(100));
    CREATE TABLE "Prices" ("Product" text, "Region" text, price int);
    CREATE SCHEMA dbo;
    CREATE TABLE dbo."Orders" (id int PRIMARY KEY, "ModifiedDate" date, "LoadedAt" timestamp)"#;
const ROWS: &str = "INSERT INTO customer VALUES (1, 'Park', 'park@example.com', '555-0100', 100)";
const CHANGE: &str = r#"UPDATE customer SET "CreditLimit" = "CreditLimit" + 100"#;
/// The hosts whose databases are sources, and so have rows.
const SOURCE_HOSTS: [&str; 3] = ["@prod/", "@legacy/", "@warehouse/"];
/// Prefixes of the README's commands that build and test ibb itself. Only these are skipped.
const BUILD_COMMAND_PREFIXES: [&str; 2] = ["cargo ", "scripts/"];

/// The language and text of each fenced block.
fn parse_code_blocks(page: &str) -> Vec<(&str, &str)> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')).collect()
}

fn read_page(page: &str) -> String {
    std::fs::read_to_string(get_repository_path(page)).unwrap()
}

fn list_pages(directory: &str) -> impl Iterator<Item = PathBuf> {
    let paths = get_repository_path(directory).read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension() == Some("md".as_ref()))
}

/// Runs a page's code blocks in an empty directory.
struct PageRunner {
    directory: TestDirectory,
    /// Keyed by database name and host. Missing entries are created on PostgreSQL on first use.
    databases: HashMap<String, TestDatabase>,
    /// The rows of each SQL block.
    query_results: Vec<Vec<String>>,
    /// Whether `compare` may exit with 1.
    expects_differences: bool,
}

impl PageRunner {
    fn new() -> Self {
        Self {
            directory: TestDirectory::new(),
            databases: HashMap::new(),
            query_results: Vec::new(),
            expects_differences: false,
        }
    }

    fn substitute_test_urls(&mut self, text: &str) -> String {
        let is_url =
            |word: &&str| ["mssql://", "oracle://", "postgres://"].iter().any(|scheme| word.starts_with(scheme));
        text.split([' ', '"', '\n']).filter(is_url).fold(text.replace("/media/usb/", "usb/"), |text, url| {
            let rows = if SOURCE_HOSTS.iter().any(|host| url.contains(host)) { ROWS } else { "" };
            let new = || TestDatabase::with_script(Engine::Postgres, &format!("{SALES};\n{rows}"));
            let database_key = url.rsplit(['@', '/']).take(2).collect();
            text.replace(url, &self.databases.entry(database_key).or_insert_with(new).url)
        })
    }

    /// Runs `script` without adding `set -e`, so only the script's own error handling applies.
    fn run_shell(&mut self, script: &str) -> CommandOutput {
        let binary_directory = Path::new(env!("CARGO_BIN_EXE_ibb")).parent().unwrap().display();
        let mut lines = vec![format!("PATH='{binary_directory}':$PATH")];
        if script.contains("python3 ") {
            lines.push(format!("python3() {{ command '{}' \"$@\"; }}", require_env("IBB_TEST_PYTHON")));
        }
        if self.expects_differences {
            lines.push("ibb() { command ibb \"$@\" || [ $? -eq 1 ]; }".to_owned());
        }
        lines.push(self.substitute_test_urls(script));
        let mut shell = Command::new("bash");
        shell.args(["-xc", &lines.join("\n")]).current_dir(self.directory.join_path(""));
        CommandOutput::from_command(shell.env("MASK_KEY", "k".repeat(64)).env_remove("IBB_CONFIG"))
    }

    fn run_commands(&mut self, commands: &str) {
        let lines =
            commands.lines().filter(|line| !BUILD_COMMAND_PREFIXES.iter().any(|program| line.starts_with(program)));
        self.run_shell(&format!("set -e\n{}", lines.collect::<Vec<_>>().join("\n"))).assert_success();
    }

    fn write_job(&mut self, text: &str) {
        let path = self.directory.join_path("ibb.toml");
        let old: toml::Table = std::fs::read_to_string(&path).unwrap_or_default().parse().unwrap();
        let mut new: toml::Table = self.substitute_test_urls(text).parse().unwrap();
        // Preserve the schema baseline that `ibb init` recorded.
        if let Some(baseline) = old.get("export").and_then(|export| export.get("seen")) {
            new["export"].as_table_mut().unwrap().insert("seen".to_owned(), baseline.clone());
        }
        self.directory.write("ibb.toml", new.to_string());
        self.directory
            .run_ibb(&["inspect", "no-bundle"])
            .assert_failure("not_found", &["cannot open the bundle no-bundle"]);
    }

    /// Runs `sql` in DuckDB if it reads a Parquet file, or else in the history database.
    fn run_query(&self, sql: &str) -> Vec<String> {
        if sql.contains(".parquet'") {
            let script = "import duckdb, sys\nfor row in duckdb.sql(sys.argv[1]).fetchall(): print(*row, sep='|')";
            let output = CommandOutput::from_command(
                build_python_command().args(["-c", script, sql]).current_dir(self.directory.join_path("")),
            );
            return output.assert_success().stdout.lines().map(str::to_owned).collect();
        }
        let history = &self.databases["Historydw"];
        history.query_rows(&if history.engine == Engine::Sqlite { sql.replace("sales.", "") } else { sql.to_owned() })
    }

    /// Calls `before` ahead of each block, to simulate the page's manual steps and elapsed time.
    fn run_page(mut self, page: &str, before: impl Fn(&mut Self, &str)) -> Self {
        for (language, text) in parse_code_blocks(&read_page(page)) {
            before(&mut self, text);
            match language {
                "sh" => self.run_commands(text),
                "toml" => self.write_job(text),
                "sql" => self.query_results.push(self.run_query(text)),
                // Sample output.
                "" | "text" if parse_commands(text).is_empty() => {}
                _ => panic!("{page} has a code block that no test runs:\n{text}"),
            }
        }
        self
    }
}

fn run_page(page: &str) -> HashMap<String, TestDatabase> {
    PageRunner::new().run_page(page, |_, _| ()).databases
}

fn readme_commands_run() {
    assert_eq!(run_page("README.md")["salesdev"].read_rows("customer").len(), 1);
}

fn refresh_test_guide_masks_rows() {
    let masked = run_page("docs/how-to/refresh-test.md")["salestest"].read_rows("customer");
    assert!(masked.len() == 1 && !masked[0].contains("Park"), "{masked:?}");
}

fn oracle_to_sql_server_guide_copies_rows() {
    assert_eq!(run_page("docs/how-to/oracle-to-sql-server.md")["Peoplenew"].read_rows("customer").len(), 1);
}

fn nightly_marts_guide_swaps_back() {
    // The page ends by swapping back to the empty data mart.
    assert!(run_page("docs/how-to/nightly-marts.md")["saleswest"].read_rows("customer").is_empty());
}

fn run_seed_cdc_guide(history: Engine) {
    let mut runner = PageRunner::new();
    runner.databases.insert("Historydw".to_owned(), TestDatabase::new(history));
    // One run is before and one after the noon timestamp that the page queries.
    let runner = runner.run_page("docs/how-to/seed-cdc.md", |runner, block| {
        if block.contains("--overwrite") {
            runner.databases["Salesprod"].run_script(CHANGE);
            runner.write_job("import.as_of = '2026-03-31T18:00:00Z'");
        } else if block.contains("ibb export") {
            runner.write_job("import.as_of = '2026-03-31T06:00:00Z'");
        } else if block.contains("add_columns") {
            // The previous block's job file is still in effect.
            runner.run_commands("ibb import seed mssql://dw/Renamed --mode history --create --into-schema sales");
            let versions = r#"SELECT id FROM sales.customer WHERE "ValidFrom" < "ValidTo" AND "RowHash" IS NOT NULL"#;
            assert_eq!(runner.databases["Renameddw"].query_rows(versions), ["1"]);
        }
    });
    let credit_limits =
        |rows: &Vec<String>| Vec::from_iter(rows.iter().map(|row| row.split('|').nth(4).unwrap().to_owned()));
    assert_eq!(Vec::from_iter(runner.query_results.iter().map(credit_limits)), [["100"], ["200"]]);
}

fn seed_cdc_guide_runs_on_postgres() {
    run_seed_cdc_guide(Engine::Postgres);
}

fn seed_cdc_guide_runs_on_sqlite() {
    run_seed_cdc_guide(Engine::Sqlite);
}

fn air_gap_guide_recopies_corrupt_file() {
    let runner = PageRunner::new().run_page("docs/how-to/air-gap.md", |runner, block| {
        if block.contains("again.txt") {
            let envelope = runner.directory.read_manifest("sales");
            runner.directory.write(&format!("sales/{}", envelope["files"][0]["path"].as_str().unwrap()), "damaged");
        } else if block.contains("/media/usb/sales ") {
            // Simulate the files left by an earlier transfer.
            runner.run_commands(block);
        }
    });
    assert_eq!(runner.directory.read("again.txt").split_whitespace().count(), 1);
    assert_eq!(runner.databases["Saleslab"].read_rows("customer").len(), 1);
}

fn change_reports_guide_reports_update() {
    let runner = PageRunner::new().run_page("docs/how-to/change-reports.md", |runner, block| {
        runner.expects_differences = block.contains("ibb compare yesterday today");
        if block.contains("ibb export") {
            // Run the block once beforehand, so that the page's run has a previous bundle to compare with.
            runner.run_commands(block);
            runner.databases["Salesprod"].run_script(CHANGE);
        } else if block.contains("oracle://") {
            runner.run_commands("ibb copy oracle://reader@prod/SALES mssql://test/Sales");
        }
    });
    assert!(runner.directory.read("changes.csv").contains("CreditLimit"));
    assert_eq!(runner.query_results, [["id=1|100|200"]]);
}

fn failed_change_report_rotates_no_directory() {
    let mut runner = PageRunner::new();
    let page = read_page("docs/how-to/change-reports.md");
    let (_, nightly_script) = parse_code_blocks(&page)[0];
    runner.run_shell(nightly_script).assert_success();
    runner.run_shell(nightly_script).assert_success();
    let read_manifests =
        |runner: &PageRunner| ["yesterday", "today"].map(|bundle| runner.directory.read_manifest(bundle));
    let before = read_manifests(&runner);

    runner.databases["Salesprod"].run_script(CHANGE);
    runner.directory.write("ibb.toml", "compare.key = 'customer=missing'");
    runner.run_shell(nightly_script).assert_exit_code(1, &["error:", "missing"]);
    assert_eq!(read_manifests(&runner), before);

    runner.directory.write("ibb.toml", "");
    runner.run_shell(nightly_script).assert_success();
    assert!(runner.directory.read("changes.csv").contains("CreditLimit"));
}

fn every_how_to_guide_has_test() {
    for path in list_pages("docs/how-to") {
        let page = format!("run_page(\"docs/how-to/{}\"", path.file_name().unwrap().display());
        assert!(include_str!("docs.rs").contains(&page), "no test runs {}", path.display());
    }
}

/// Returns the arguments of each `ibb` command in `block`.
fn parse_commands(block: &str) -> Vec<Vec<String>> {
    let joined = block.replace("\\\n", " ");
    let lines = joined.lines().map(|line| line.split(" #").next().unwrap());
    let commands = lines.flat_map(|line| line.split(['|', ';']).flat_map(|part| part.split("&&")));
    let arguments = commands.filter_map(|command| command.trim_start().strip_prefix("ibb "));
    arguments.map(|arguments| arguments.split_whitespace().map(str::to_owned).collect()).collect()
}

/// The flags that a command's help defines, without those that it only mentions.
fn list_defined_flags(command: &str) -> HashSet<String> {
    let help = TestDirectory::new().run_ibb(&[command, "--help"]);
    let definitions =
        help.assert_success().stdout.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
    let flags = definitions.flat_map(|line| line.split_whitespace().take_while(|word| word.starts_with('-')));
    flags.map(|flag| flag.split([',', '[', '=']).next().unwrap().to_owned()).collect()
}

fn find_unknown_flags(block: &str) -> Vec<String> {
    let mut unknown = Vec::new();
    for arguments in parse_commands(block) {
        let known = list_defined_flags(&arguments[0]);
        let flags = arguments[1..].iter().filter(|word| word.starts_with('-') && word.len() > 1);
        let flags = flags.map(|flag| flag.split('=').next().unwrap()).filter(|flag| !known.contains(*flag));
        unknown.extend(flags.map(|flag| format!("{} {flag}", arguments[0])));
    }
    unknown
}

fn flag_prefix_is_reported_as_unknown() {
    let block = "ibb import b t --trust-expr --trust k -j 2 && ibb swap t --stage  # --none";
    assert_eq!(find_unknown_flags(block), ["import --trust-expr", "swap --stage"]);
}

fn pages_use_existing_flags_and_links() {
    for path in list_pages("docs").chain(list_pages("docs/how-to")).chain([get_repository_path("README.md")]) {
        let page = std::fs::read_to_string(&path).unwrap();
        for link in page
            .split("](")
            .skip(1)
            .filter_map(|suffix| suffix.split([')', '#']).next())
            .filter(|link| link.ends_with(".md"))
        {
            assert!(path.with_file_name(link).exists(), "{} links to {link}", path.display());
        }
        let unknown: Vec<_> =
            parse_code_blocks(&page).into_iter().flat_map(|(_, text)| find_unknown_flags(text)).collect();
        assert!(unknown.is_empty(), "{} shows {unknown:?}", path.display());
    }
}

tests![
    readme_commands_run,
    refresh_test_guide_masks_rows,
    oracle_to_sql_server_guide_copies_rows,
    nightly_marts_guide_swaps_back,
    seed_cdc_guide_runs_on_postgres,
    seed_cdc_guide_runs_on_sqlite,
    air_gap_guide_recopies_corrupt_file,
    change_reports_guide_reports_update,
    failed_change_report_rotates_no_directory,
    every_how_to_guide_has_test,
    flag_prefix_is_reported_as_unknown,
    pages_use_existing_flags_and_links
];
