//! `import --stage` and `ibb swap`.

use super::*;
use crate::{servers::ServerFeature, support::engine_tests};

const VERSION_TABLE: &str = "CREATE TABLE night (n INTEGER PRIMARY KEY)";

pub struct SwapScenario {
    pub directory: TestDirectory,
    pub targets: Vec<TestDatabase>,
}

impl SwapScenario {
    /// Creates `target_count` targets, each with data version 0.
    pub fn new(engine: Engine, target_count: usize) -> Self {
        let targets: Vec<_> = (0..target_count)
            .map(|_| TestDatabase::with_script(engine, &format!("{VERSION_TABLE};\nINSERT INTO night VALUES (0)")))
            .collect();
        targets.iter().for_each(|db| db.server.require_feature(ServerFeature::DatabaseSwap));
        targets.iter().for_each(|db| db.server.prepare_staging_database());
        Self { directory: TestDirectory::new(), targets }
    }

    /// Exports data version `version`, and stages it on the first `target_count` targets.
    pub fn stage_version(&self, version: u32, target_count: usize) {
        let source = TestDatabase::with_script(
            Engine::Sqlite,
            &format!("{VERSION_TABLE};\nINSERT INTO night VALUES ({version})"),
        );
        let bundle = version.to_string();
        self.directory.run_ibb(&["export", &source.url, &bundle]).assert_success();
        let targets = self.targets[..target_count].iter().map(|db| db.url.as_str());
        self.directory
            .run_ibb(&["import", &bundle, "--stage"].into_iter().chain(targets).collect::<Vec<_>>())
            .assert_success();
    }

    pub fn run_swap(&self, failpoint: &str, flags: &str) -> CommandOutput {
        let targets = self.targets.iter().map(|db| db.url.as_str());
        self.directory.run_ibb_with_failpoint(
            failpoint,
            &["swap"].into_iter().chain(targets).chain(flags.split_whitespace()).collect::<Vec<_>>(),
        )
    }

    #[track_caller]
    pub fn assert_live_version(&self, version: u32) {
        self.targets.iter().for_each(|db| assert_eq!(db.read_rows("night"), [version.to_string()]));
    }
}

fn swap_promotes_staging_databases_once_and_is_reversible(engine: Engine) {
    let scenario = SwapScenario::new(engine, 2);
    // On these engines the scenario creates the staging side beforehand.
    let expected_code =
        if matches!(engine, Engine::Oracle | Engine::Mssql) { "precondition_failed" } else { "not_found" };
    scenario.run_swap("", "").assert_failure(expected_code, &["--stage"]);
    for version in [1, 2] {
        scenario.stage_version(version, 2);
        scenario.assert_live_version(version - 1);
        scenario.run_swap("", "").assert_success();
        scenario.run_swap("", "").assert_failure("precondition_failed", &["no staging database is newer"]);
        scenario.assert_live_version(version);
    }
    scenario.run_swap("", "--back").assert_success();
    scenario.run_swap("", "--back").assert_failure("precondition_failed", &["already contains the older bundle"]);
    scenario.assert_live_version(1);
}

fn swap_requires_every_staging_database_to_be_ready(engine: Engine) {
    let scenario = SwapScenario::new(engine, 2);
    scenario.stage_version(1, 2);
    scenario.stage_version(2, 1);
    scenario.run_swap("", "").assert_failure("precondition_failed", &["does not contain bundle"]);
    scenario.stage_version(3, 2);
    // On Oracle the live name is a schema of synonyms, whose views apply to both the live and the staging schema.
    if engine != Engine::Oracle {
        scenario.targets[1].run_script("CREATE VIEW latest AS SELECT n FROM night");
        scenario.run_swap("", "").assert_failure("schema_mismatch", &["lacks", "latest"]);
    }
    scenario.assert_live_version(0);
}

fn failed_swap_rolls_back_and_killed_swap_completes(engine: Engine) {
    let scenario = SwapScenario::new(engine, 2);
    for (version, failpoint) in (1..).zip(["swap-closed", "swap-exchanging:2"]) {
        scenario.stage_version(version, 2);
        scenario.run_swap(&format!("fail:{failpoint}"), "").assert_failure("other", &["Every target is unchanged"]);
        scenario.assert_live_version(version - 1);
        scenario.run_swap(&format!("kill:{failpoint}"), "").assert_exit_code(137, &[]);
        scenario.run_swap("", "").assert_success();
        scenario.assert_live_version(version);
    }
}

engine_tests![
    swap_promotes_staging_databases_once_and_is_reversible,
    swap_requires_every_staging_database_to_be_ready,
    failed_swap_rolls_back_and_killed_swap_completes,
];
