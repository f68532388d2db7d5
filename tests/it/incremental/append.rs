//! `import --mode append`.

use super::{Scenario, get_change_counts};
use crate::{servers::Engine, support::engine_tests};

const TABLES: &str = "CREATE TABLE keyed (id INTEGER NOT NULL PRIMARY KEY, note VARCHAR(9));
    CREATE TABLE events (n INTEGER, note VARCHAR(9))";

fn appends_only_missing_rows_in_both_directions(engine: Engine) {
    let scenario = Scenario::new(engine, TABLES);
    scenario.target.insert_rows("keyed", ["1, 'theirs'", "2, 'only here'"]);
    scenario.target.insert_rows("events", ["1, 'a'", "9, NULL"]);
    let bundle = scenario.export_bundle(
        "INSERT INTO keyed VALUES (1, 'ours'), (3, 'new');\nINSERT INTO events VALUES (1, 'a'), (1, 'a'), (NULL, NULL)",
    );
    for (keyed, events) in [([1, 0, 0, 1], [2, 0, 0, 1]), ([0, 0, 0, 2], [0, 0, 0, 3])] {
        let appended = scenario.import_bundle(&bundle, &["--mode", "append", "--verify"]);
        assert_eq!(get_change_counts(&appended, "keyed"), keyed);
        assert_eq!(get_change_counts(&appended, "events"), events);
        assert_eq!(scenario.target.read_rows("keyed"), ["1|theirs", "2|only here", "3|new"]);
        assert_eq!(scenario.target.read_rows("events"), ["1|a", "1|a", "9|NULL", "NULL|NULL"]);
    }
    scenario.directory.run_ibb(&["export", &scenario.target.url, "back"]).assert_success();
    scenario.directory.run_ibb(&["import", "back", &scenario.source.url, "--mode", "append"]).assert_success();
    scenario.assert_tables_equal(&["events"]);
    assert_eq!(scenario.source.read_rows("keyed"), ["1|ours", "2|only here", "3|new"]);
}

engine_tests![appends_only_missing_rows_in_both_directions];
