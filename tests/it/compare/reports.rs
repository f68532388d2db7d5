//! The reports of `ibb compare`, with values that attempt HTML, formula and terminal escape injection.

use serde_json::json;

use crate::{
    incremental::Scenario,
    servers::Engine,
    support::{CommandOutput, TestDirectory, build_python_command, get_repository_path, require_env, tests},
};

const MARKUP: &str = "</table><script>document.title = 1</script><img src=x onerror=alert(1)>";

fn run_report(flags: &[&str]) -> (Scenario, CommandOutput) {
    let scenario =
        Scenario::new(Engine::Sqlite, "CREATE TABLE \"<b>t\" (id INTEGER PRIMARY KEY, \"=<i>\" TEXT, n INTEGER)");
    let old = scenario.export_bundle("INSERT INTO \"<b>t\" VALUES (1, '', 1), (2, '=1+1', -2), (3, 'same', 3), (10, '''a' || char(27) || '[2J\"', 0)");
    let new = scenario.export_bundle(&format!(
        "REPLACE INTO \"<b>t\" VALUES (1, NULL, 1), (4, '{MARKUP}', 4), (10, ' @x', 5);\nDELETE FROM \"<b>t\" WHERE id = 2"
    ));
    let output = scenario.directory.run_ibb(&[&["compare", &old, &new], flags].concat());
    (scenario, output)
}

fn csv_report_distinguishes_null_and_escapes_formulas() {
    let (scenario, output) = run_report(&["--rows", "rows.csv"]);
    assert!(!output.assert_exit_code(1, &["Wrote rows.csv"]).stdout.contains('\x1b'));
    let expected = [
        "row,table,change,key,column,old,new",
        r#"1,"<b>t","updated","id=1","'=<i>","","#,
        r#"2,"<b>t","deleted","id=2","id",2,"#,
        r#"2,"<b>t","deleted","id=2","'=<i>","'=1+1","#,
        r#"2,"<b>t","deleted","id=2","n",-2,"#,
        r#"3,"<b>t","inserted","id=4","id",,4"#,
        &format!(r#"3,"<b>t","inserted","id=4","'=<i>",,"{MARKUP}""#),
        r#"3,"<b>t","inserted","id=4","n",,4"#,
        "4,\"<b>t\",\"updated\",\"id=10\",\"'=<i>\",\"''a\x1b[2J\"\"\",\"' @x\"",
        r#"4,"<b>t","updated","id=10","n",0,5"#,
    ];
    assert_eq!(scenario.directory.read("rows.csv").lines().collect::<Vec<_>>(), expected);
}

fn parquet_report_preserves_values() {
    let (scenario, output) = run_report(&["--rows", "rows.parquet"]);
    output.assert_exit_code(1, &[]);
    let script = "import json, sys, pyarrow.parquet as p; print(json.dumps(p.read_table(sys.argv[1]).to_pydict()))";
    let columns = CommandOutput::from_command(
        build_python_command().args(["-c", script]).arg(scenario.directory.join_path("rows.parquet")),
    )
    .assert_success()
    .parse_json();
    assert_eq!(
        json!([columns["old"][0], columns["new"][0], columns["old"][2], columns["row"][8]]),
        json!(["", null, "=1+1", 4])
    );
}

fn failed_compare_preserves_previous_report() {
    let (scenario, _) = run_report(&["--html", "page.html"]);
    let before = scenario.directory.read("page.html");
    scenario
        .directory
        .run_ibb(&["compare", "bundle0", "nowhere", "--html", "page.html"])
        .assert_failure("not_found", &["nowhere"]);
    assert_eq!(scenario.directory.read("page.html"), before);
    scenario
        .directory
        .run_ibb(&["compare", "bundle0", "bundle1", "--rows", "rows.xlsx"])
        .assert_failure("invalid_option", &[".csv or .parquet"]);
    scenario
        .directory
        .run_ibb(&["compare", "bundle0", "bundle1", "--html", "no/page.html"])
        .assert_failure("io_error", &["cannot write the report"]);
}

fn html_report_works_offline_in_browser() {
    let browser = require_env("IBB_TEST_CHROMIUM");
    let (scenario, _) = run_report(&["--html", "page.html"]);
    let mut driver = build_python_command();
    driver
        .arg(get_repository_path("scripts/read_report.py"))
        .arg(browser)
        .arg(scenario.directory.join_path("page.html"));
    let page_state =
        CommandOutput::from_command(driver.args(["", "ONERROR", "same", "=1+1 -2"])).assert_success().parse_json();
    assert_eq!(page_state["title"], "Changes from bundle0 to bundle1");
    assert_eq!(page_state["request_count"], 1);
    assert_eq!(page_state["console_messages"], json!([]));
    assert_eq!(page_state["bar_count"], 3);
    assert_eq!(page_state["totals"], json!(["1 inserted", "2 updated", "1 deleted", "1 unchanged"]));
    assert_eq!(page_state["changed_cells"], json!(["empty NULL", "'a␛[2J\"  @x", "0 5"]));
    let search_results = &page_state["search_results"];
    assert_eq!(search_results[0].as_array().unwrap().len(), 4);
    assert_eq!(
        json!([search_results[1], search_results[2], search_results[3]]),
        json!([[["inserted", "4", MARKUP, "4"]], [], [["deleted", "2", "=1+1", "-2"]]])
    );
}

fn demo_writes_change_report() {
    let directory = TestDirectory::new();
    directory.run_ibb(&["demo", "shop"]).assert_exit_code(0, &["rows changed in 4 of 4 tables", "The same"]);
    assert!(directory.read("shop/changes.html").contains("Hana Sato"));
}

tests![
    demo_writes_change_report,
    csv_report_distinguishes_null_and_escapes_formulas,
    parquet_report_preserves_values,
    failed_compare_preserves_previous_report,
    html_report_works_offline_in_browser,
];
