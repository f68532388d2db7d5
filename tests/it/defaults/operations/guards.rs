//! `read_only` and `require_masked`.

use std::net::TcpListener;

use super::proxy::DisconnectingProxy;
use crate::{
    conformance::{export_bundle, import_bundle},
    servers::{
        Engine::{self, Postgres, Sqlite},
        Role, TestDatabase,
    },
    support::{CommandOutput, TestDirectory, engine_tests, tests},
};

const ITEM: &str = "CREATE TABLE item (id INTEGER PRIMARY KEY)";

fn export_item() -> TestDirectory {
    export_bundle(&TestDatabase::with_script(Sqlite, &format!("{ITEM};\nINSERT INTO item VALUES (1)")))
}

fn write_read_only_job(directory: &TestDirectory, url: &str) {
    directory.write("ibb.toml", format!("connections.prod = {{ url = '{url}', read_only = true }}"));
}

fn read_only_applies_to_equivalent_url_in_every_writing_command(engine: Engine) {
    let directory = export_item();
    let protected = TestDatabase::with_script(engine, ITEM);
    let alias = match engine {
        Sqlite => protected.url.replacen('/', "/./", 1),
        _ if protected.url.contains("localhost") => protected.url.replace("localhost", "127.0.0.1"),
        _ => protected.url.replace("127.0.0.1", "localhost"),
    };
    write_read_only_job(&directory, &alias);
    let url = protected.url.as_str();
    for arguments in [
        &["import", "bundle", url][..],
        &["copy", "sqlite:x.db", url],
        &["recover", url],
        &["swap", url],
        &["selftest", url],
    ] {
        directory.run_ibb(arguments).assert_failure("protected_target", &["read_only"]);
    }
    assert!(protected.read_rows("item").is_empty());
    directory.run_ibb(&["status", url]).assert_success();
    import_bundle(&directory, &TestDatabase::with_script(engine, ITEM), "").assert_success();
}

#[cfg(unix)]
fn guards_follow_links_and_paths_of_missing_files() {
    let directory = export_item();
    directory.run_ibb(&["import", "bundle", "sqlite:prod.db", "--create"]).assert_success();
    std::os::unix::fs::symlink("prod.db", directory.join_path("symbolic.db")).unwrap();
    std::os::unix::fs::symlink("new.db", directory.join_path("dangling.db")).unwrap();
    std::fs::hard_link(directory.join_path("prod.db"), directory.join_path("hard.db")).unwrap();
    write_read_only_job(&directory, "sqlite:prod.db");
    for target in ["sqlite:symbolic.db", "sqlite:hard.db", "sqlite:bundle/../prod.db"] {
        directory
            .run_ibb(&["import", "bundle", target, "--mode", "replace"])
            .assert_failure("protected_target", &["read_only"]);
    }
    directory.write("ibb.toml", "connections.new = 'sqlite:new.db'\nimport.targets.new.require_masked = true");
    for target in ["sqlite:./new.db", "sqlite:dangling.db"] {
        directory
            .run_ibb(&["import", "bundle", target, "--create"])
            .assert_failure("unmasked_data", &["require_masked"]);
    }
    assert_eq!(std::fs::metadata(directory.join_path("new.db")).map_or(0, |file| file.len()), 0);
}

fn read_only_applies_through_proxy_and_for_another_user() {
    let role = Role::new();
    let directory = export_item();
    let protected = TestDatabase::with_script(Postgres, ITEM);
    let proxy = DisconnectingProxy::start(&protected);
    let job = format!(
        "[connections]\nprod = {{ url = '{}', read_only = true }}\nloader = '{}'",
        role.build_url(&protected),
        proxy.url
    );
    directory.write("ibb.toml", job);
    directory.run_ibb(&["import", "bundle", "@loader"]).assert_failure("protected_target", &["prod is read_only"]);
}

fn connection_without_its_password_is_matched_by_address_and_never_contacted() {
    let directory = export_item();
    let protected = TestDatabase::with_script(Postgres, ITEM);
    let proxy = DisconnectingProxy::start(&protected);
    let port = url::Url::parse(&proxy.url).unwrap().port().unwrap();
    let name = protected.url.rsplit('/').next().unwrap();
    for login in ["reader:${IBB_TEST_UNSET_PASSWORD}", "reader"] {
        write_read_only_job(&directory, &format!("postgres://{login}@localhost:{port}/{name}"));
        let run_import = |url: &str| {
            CommandOutput::from_command(
                directory.build_command(&["import", "bundle", url]).env("PGPASSWORD", "for-the-target"),
            )
        };
        run_import(&proxy.url).assert_failure("protected_target", &["read_only", "same host"]);
        let unrelated = TestDatabase::with_script(Postgres, ITEM);
        run_import(&unrelated.url).assert_success();
    }
    assert_eq!(proxy.get_connection_count(), 0);
}

fn unresponsive_protected_server_does_not_block_unrelated_import() {
    let directory = export_item();
    let unresponsive_server = TcpListener::bind("127.0.0.1:0").unwrap();
    write_read_only_job(
        &directory,
        &format!("postgres://reader:x@{}/prod?connect_timeout=0", unresponsive_server.local_addr().unwrap()),
    );
    let target = TestDatabase::with_script(Postgres, ITEM);
    import_bundle(&directory, &target, "").assert_success();
    assert_eq!(target.read_rows("item"), ["1"]);
}

fn require_masked_checks_imported_tables_and_listed_columns() {
    let tables =
        "CREATE TABLE person (id INTEGER, email TEXT, phone TEXT);\nCREATE TABLE payroll (id INTEGER, phone TEXT)";
    let source = TestDatabase::with_script(
        Sqlite,
        &format!("{tables};\nINSERT INTO person VALUES (1, 'a@b.c', '555');\nINSERT INTO payroll VALUES (1, '555')"),
    );
    let directory = TestDirectory::new();
    directory
        .write("ibb.toml", "[export]\non_new = 'include'\ntables.person.mask = { email = 'null', phone = 'keep' }");
    directory.run_ibb(&["export", &source.url, "bundle"]).assert_success();
    let target = TestDatabase::with_script(Sqlite, tables);
    let run_import = |requirement: &str, more: &str, flags: &str| {
        directory.write(
            "ibb.toml",
            format!("connections.test = {{ url = '{}', require_masked = {requirement} }}\n{more}", target.url),
        );
        import_bundle(&directory, &target, &format!("--mode replace {flags}"))
    };
    run_import("true", "", "--table payroll").assert_failure("unmasked_data", &["require_masked"]);
    run_import("true", "", "--exclude person").assert_failure("unmasked_data", &["require_masked"]);
    run_import("['person.email', 'phone']", "", "")
        .assert_failure("unmasked_data", &["person.phone has no mask", "payroll.phone has no mask"]);
    run_import("['person.emial']", "", "").assert_failure("invalid_job_file", &["matches no column"]);
    run_import("true", "import.require_masked = ['payroll.phone']", "")
        .assert_failure("unmasked_data", &["payroll.phone has no mask"]);
    let renamed = "import.tables.payroll = { into = 'person', columns.phone = 'email' }";
    run_import("['person.email']", renamed, "--table payroll")
        .assert_failure("unmasked_data", &["payroll.phone has no mask"]);
    assert!(target.read_rows("payroll").is_empty() && target.read_rows("person").is_empty());

    run_import("['person.email', 'payroll.phone']", "", "--table person").assert_success();
    run_import("['person.email']", "", "--table payroll").assert_success();
    run_import("true", "", "").assert_success();
    assert_eq!(target.read_rows("person"), ["1|NULL|555"]);

    target.run_script("DROP TABLE person");
    run_import("true", "", "--missing-tables skip").assert_failure("unmasked_data", &["require_masked"]);
}

fn read_only_applies_when_one_role_cannot_read_cluster_identifier() {
    let role = Role::new();
    let directory = export_item();
    let protected = TestDatabase::with_script(
        Postgres,
        &format!("{ITEM};\nREVOKE EXECUTE ON FUNCTION pg_control_system() FROM PUBLIC"),
    );
    write_read_only_job(&directory, &role.build_url(&protected));
    import_bundle(&directory, &protected, "").assert_failure("protected_target", &["read_only"]);
    assert!(protected.read_rows("item").is_empty());
}

fn guards_cover_the_staging_database() {
    let directory = export_item();
    directory.run_ibb(&["import", "bundle", "sqlite:mart.db", "--create"]).assert_success();
    let stage = ["import", "bundle", "sqlite:mart.db", "--stage"];
    directory.run_ibb(&stage).assert_success();
    write_read_only_job(&directory, "sqlite:mart_load.db");
    directory.run_ibb(&stage).assert_failure("protected_target", &["read_only"]);
    directory.run_ibb(&["swap", "sqlite:mart.db"]).assert_failure("protected_target", &["read_only"]);
    directory.write("ibb.toml", "connections.staging = { url = 'sqlite:mart_load.db', require_masked = true }");
    directory.run_ibb(&stage).assert_failure("unmasked_data", &["require_masked"]);
}

engine_tests![read_only_applies_to_equivalent_url_in_every_writing_command];
#[cfg(unix)]
tests![guards_follow_links_and_paths_of_missing_files];
tests![
    guards_cover_the_staging_database,
    read_only_applies_through_proxy_and_for_another_user,
    read_only_applies_when_one_role_cannot_read_cluster_identifier,
    connection_without_its_password_is_matched_by_address_and_never_contacted,
    unresponsive_protected_server_does_not_block_unrelated_import,
    require_masked_checks_imported_tables_and_listed_columns,
];
