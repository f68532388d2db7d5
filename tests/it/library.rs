//! The public API, called in the test's own process.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU64, Ordering},
};

use ibb::{
    CancellationToken, CompareInput, CompareOptions, Database, ErrorKind, ExportOptions, FileInput, ImportMode,
    ImportOptions, JobContext, Progress, ProgressTracker, StepCompleted, TargetState,
};

use crate::{
    servers::{Engine, TestDatabase},
    support::{TestDirectory, engine_tests, tests},
};

/// More than one batch, so that a cancellation after the first batch stops the job in the middle of a table.
const LARGE_ROW_COUNT: u64 = 100_000;

/// Records the finished steps and the row count. Cancels `token`, if any, when the first rows are reported.
#[derive(Clone, Default)]
struct ProgressRecorder {
    finished_tables: Arc<Mutex<Vec<(String, u64)>>>,
    row_count: Arc<AtomicU64>,
    token: Option<CancellationToken>,
}

impl ProgressRecorder {
    fn with_cancellation() -> Self {
        Self { token: Some(CancellationToken::default()), ..Self::default() }
    }

    fn build_context(&self) -> JobContext<'_> {
        JobContext { progress: self, cancellation: self.token.clone().unwrap_or_default(), ..JobContext::default() }
    }
}

impl Progress for ProgressRecorder {
    fn start_progress_bar(&self, _: &str, _: u64) -> Box<dyn ProgressTracker> {
        Box::new(self.clone())
    }

    fn report_step(&self, step: StepCompleted) {
        self.finished_tables.lock().unwrap().extend(step.row_count.map(|count| (step.table.to_owned(), count)));
    }

    fn report_note(&self, _: &str) {}
}

impl ProgressTracker for ProgressRecorder {
    fn add_rows(&self, row_count: u64) {
        self.row_count.fetch_add(row_count, Ordering::Relaxed);
        if row_count > 0
            && let Some(token) = &self.token
        {
            token.cancel();
        }
    }

    fn set_status(&self, _: &str) {}
}

fn create_items(engine: Engine, rows: &[&str]) -> (TestDatabase, Database) {
    let db = TestDatabase::with_script(engine, "CREATE TABLE item (id INTEGER PRIMARY KEY, name VARCHAR(20))");
    db.insert_rows("item", rows.iter().copied());
    let database = Database::new(&db.url).unwrap();
    (db, database)
}

fn create_large_source() -> (TestDatabase, Database) {
    let script = format!(
        "CREATE TABLE item (id INTEGER PRIMARY KEY, name VARCHAR(20));\n\
         INSERT INTO item WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids \
         WHERE id < {LARGE_ROW_COUNT}) SELECT id, 'new' FROM ids"
    );
    let db = TestDatabase::with_script(Engine::Sqlite, &script);
    let database = Database::new(&db.url).unwrap();
    (db, database)
}

fn export_bundle(directory: &TestDirectory, source: &Database) -> FileInput {
    let bundle = FileInput::new(directory.join_path("bundle").to_str().unwrap());
    ibb::export(&JobContext::default(), source, &bundle.location, &ExportOptions::default()).unwrap();
    bundle
}

fn build_replace_options() -> ImportOptions {
    let mut options = ImportOptions::default();
    options.settings.mode = Some(ImportMode::Replace);
    options
}

fn count_items(db: &TestDatabase, condition: &str) -> u64 {
    let database = ibb::testing::engine::connection_string::open(&db.url).unwrap();
    database.connect_source().unwrap().query_count(&format!("SELECT COUNT(*) FROM item WHERE {condition}")).unwrap()
}

fn exports_compares_and_imports(engine: Engine) {
    let (_source_db, source) = create_items(Engine::Sqlite, &["1, 'one'", "2, 'two'", "3, 'three'"]);
    let (_target_db, target) = create_items(engine, &["1, 'one'", "2, 'changed'", "4, 'four'", "5, 'five'"]);
    let directory = TestDirectory::new();
    let context = JobContext::default();
    let bundle = FileInput::new(directory.join_path("bundle").to_str().unwrap());
    let exported = ibb::export(&context, &source, &bundle.location, &ExportOptions::default()).unwrap();
    assert_eq!(directory.read_manifest("bundle")["id"], exported.bundle_id);
    assert_eq!((exported.tables[0].name.as_str(), exported.tables[0].row_count), ("item", 3));

    let compare = || {
        ibb::compare(
            &context,
            CompareInput::Files(&bundle),
            CompareInput::Database(&target),
            &CompareOptions::default(),
        )
        .unwrap()
    };
    let counts = compare().get_total_counts();
    assert_eq!([counts.inserted, counts.updated, counts.deleted, counts.unchanged], [2, 1, 1, 1]);

    let imported = ibb::import(&context, &bundle, &target, &build_replace_options()).unwrap();
    assert_eq!((imported.state, imported.tables[0].row_count), (TargetState::Loaded, 3));
    assert!(compare().is_same());
}

fn imports_csv_file() {
    let (db, target) = create_items(Engine::Sqlite, &["1, 'old'"]);
    let directory = TestDirectory::new();
    directory.write("item.csv", "id,name\n7,n/a\n8,eight\n");
    let mut input = FileInput::new(directory.join_path("item.csv").to_str().unwrap());
    input.file_options.reading.null = Some(vec!["n/a".to_owned()]);
    ibb::import(&JobContext::default(), &input, &target, &build_replace_options()).unwrap();
    assert_eq!(count_items(&db, "1 = 1"), 2);
    assert_eq!(count_items(&db, "id = 7 AND name IS NULL"), 1);
}

fn reports_progress() {
    let (_source_db, source) = create_items(Engine::Sqlite, &["1, 'one'", "2, 'two'"]);
    let (_target_db, target) = create_items(Engine::Sqlite, &["9, 'old'"]);
    let directory = TestDirectory::new();
    let bundle = FileInput::new(directory.join_path("bundle").to_str().unwrap());
    let export_progress = ProgressRecorder::default();
    ibb::export(&export_progress.build_context(), &source, &bundle.location, &ExportOptions::default()).unwrap();
    let import_progress = ProgressRecorder::default();
    ibb::import(&import_progress.build_context(), &bundle, &target, &build_replace_options()).unwrap();
    for progress in [export_progress, import_progress] {
        assert!(progress.row_count.load(Ordering::Relaxed) >= 2);
        assert!(progress.finished_tables.lock().unwrap().contains(&("item".to_owned(), 2)));
    }
}

fn errors_have_their_kind() {
    assert_eq!(Database::new("not a URL").unwrap_err().kind(), ErrorKind::InvalidConnectionString);

    let (_source_db, source) = create_items(Engine::Sqlite, &["1, 'one'"]);
    let directory = TestDirectory::new();
    let bundle = export_bundle(&directory, &source);
    let export = |context| ibb::export(&context, &source, &bundle.location, &ExportOptions::default()).unwrap_err();
    assert_eq!(export(JobContext::default()).kind(), ErrorKind::AlreadyExists);
    assert_eq!(export(JobContext { jobs: 0, ..JobContext::default() }).kind(), ErrorKind::InvalidOption);
    assert_eq!(export(JobContext { memory_bytes: 1, ..JobContext::default() }).kind(), ErrorKind::InvalidOption);

    let error = ibb::import(&JobContext::default(), &bundle, &source, &build_replace_options()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ProtectedTarget);
    assert_eq!(error.diagnostics()[0].code, ErrorKind::ProtectedTarget);
}

fn cancelled_export_keeps_old_bundle() {
    let (_old_db, old_source) = create_items(Engine::Sqlite, &["1, 'old'"]);
    let directory = TestDirectory::new();
    let bundle = export_bundle(&directory, &old_source);
    let old_manifest = directory.read_manifest("bundle");
    let (_new_db, new_source) = create_large_source();
    let mut options = ExportOptions::default();
    options.storage.overwrite = true;
    let progress = ProgressRecorder::with_cancellation();
    let context = JobContext { jobs: 1, ..progress.build_context() };
    let error = ibb::export(&context, &new_source, &bundle.location, &options).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Cancelled);
    assert!(progress.row_count.load(Ordering::Relaxed) < LARGE_ROW_COUNT);
    assert_eq!(directory.read_manifest("bundle"), old_manifest);
    directory.run_ibb(&["verify", "bundle"]).assert_success();
}

fn cancelled_atomic_import_keeps_old_rows() {
    let (_source_db, source) = create_large_source();
    let directory = TestDirectory::new();
    let bundle = export_bundle(&directory, &source);
    let (target_db, target) = create_items(Engine::Sqlite, &["1, 'old'"]);
    let mut options = build_replace_options();
    options.settings.atomic = true;
    let progress = ProgressRecorder::with_cancellation();
    let error = ibb::import(&progress.build_context(), &bundle, &target, &options).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Cancelled);
    assert_eq!(count_items(&target_db, "name = 'old'"), 1);
    assert_eq!(count_items(&target_db, "name = 'new'"), 0);
}

fn cancelled_comparison_writes_no_report() {
    let (_old_db, old_source) = create_items(Engine::Sqlite, &["1, 'old'"]);
    let (_new_db, new_source) = create_large_source();
    let directories = [TestDirectory::new(), TestDirectory::new()];
    let old = export_bundle(&directories[0], &old_source);
    let new = export_bundle(&directories[1], &new_source);
    let report_path = directories[0].join_path("report.html");
    let options = CompareOptions { html: Some(report_path.clone()), ..CompareOptions::default() };
    let progress = ProgressRecorder::with_cancellation();
    let result =
        ibb::compare(&progress.build_context(), CompareInput::Files(&old), CompareInput::Files(&new), &options);
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Cancelled);
    assert!(!report_path.exists());
}

engine_tests![exports_compares_and_imports];
tests![
    imports_csv_file,
    reports_progress,
    errors_have_their_kind,
    cancelled_export_keeps_old_bundle,
    cancelled_atomic_import_keeps_old_rows,
    cancelled_comparison_writes_no_report
];
