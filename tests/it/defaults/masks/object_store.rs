//! Stalled and failing requests, against a loopback mock of the few S3 operations that an export uses.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use crate::{
    storage::{create_clinic_database, create_resumable_source},
    support::{CommandOutput, TestDirectory, tests},
};

/// A failure to inject into the next `remaining_count` requests whose request line contains each of `patterns`.
struct InjectedFailure {
    patterns: [&'static str; 2],
    remaining_count: usize,
    /// With `None`, no response is sent.
    status: Option<u16>,
}

#[derive(Default)]
struct MockStoreState {
    objects: BTreeMap<String, Vec<u8>>,
    failures: Vec<InjectedFailure>,
}

struct MockStore {
    endpoint: String,
    state: Arc<Mutex<MockStoreState>>,
    directory: TestDirectory,
}

impl MockStore {
    fn start(failures: Vec<InjectedFailure>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(MockStoreState { failures, ..MockStoreState::default() }));
        let shared_state = state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = shared_state.clone();
                thread::spawn(move || serve_request(&stream, &state));
            }
        });
        Self { endpoint, state, directory: TestDirectory::new() }
    }

    fn run_ibb(&self, arguments: &[&str]) -> CommandOutput {
        self.run_ibb_with_timeout("2s", arguments)
    }

    fn run_ibb_with_timeout(&self, read_timeout: &str, arguments: &[&str]) -> CommandOutput {
        let mut command = self.directory.build_command(arguments);
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
            command.env_remove(name);
        }
        command.envs([
            ("AWS_ENDPOINT_URL", self.endpoint.as_str()),
            ("AWS_ACCESS_KEY_ID", "mock"),
            ("AWS_SECRET_ACCESS_KEY", "mock"),
            ("AWS_READ_TIMEOUT", read_timeout),
            ("NO_PROXY", "127.0.0.1"),
        ]);
        CommandOutput::from_command(&mut command)
    }

    fn count_parts(&self) -> usize {
        self.state.lock().unwrap().objects.keys().filter(|key| key.ends_with(".parquet")).count()
    }
}

fn serve_request(mut stream: &TcpStream, state: &Mutex<MockStoreState>) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some(request_line) = head.first() else { return Ok(()) };
    let content_length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; content_length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let mut state = state.lock().unwrap();
    let applies = |failure: &&mut InjectedFailure| {
        failure.remaining_count > 0 && failure.patterns.iter().all(|pattern| request_line.contains(pattern))
    };
    let (status, response) = match state.failures.iter_mut().find(applies) {
        Some(failure) => {
            failure.remaining_count -= 1;
            let Some(status) = failure.status else {
                drop(state);
                return io::copy(&mut reader, &mut io::sink()).map(drop);
            };
            (status, Vec::new())
        }
        None => build_response(request_line, body, &mut state.objects),
    };
    let headers = "ETag: \"0\"\r\nLast-Modified: Thu, 01 Jan 2026 00:00:00 GMT\r\nConnection: close";
    write!(stream, "HTTP/1.1 {status} Mock\r\n{headers}\r\nContent-Length: {}\r\n\r\n", response.len())?;
    stream.write_all(&response)
}

fn build_response(request_line: &str, body: Vec<u8>, objects: &mut BTreeMap<String, Vec<u8>>) -> (u16, Vec<u8>) {
    let [method, target, _] = request_line.split(' ').collect::<Vec<_>>()[..] else { panic!("{request_line}") };
    let url = url::Url::parse(&format!("http://mock{target}")).unwrap();
    let query: BTreeMap<_, _> = url.query_pairs().collect();
    let key = url.path().trim_start_matches("/bucket").trim_start_matches('/');
    match method {
        "PUT" => {
            objects.insert(key.to_owned(), body);
            (200, Vec::new())
        }
        "POST" => {
            let body = String::from_utf8(body).unwrap();
            let delete = |element: &str| {
                let key = element.split_once('<').unwrap().0;
                objects.remove(key);
                format!("<Deleted><Key>{key}</Key></Deleted>")
            };
            let deleted: String = body.split("<Key>").skip(1).map(delete).collect();
            (200, format!("<DeleteResult>{deleted}</DeleteResult>").into())
        }
        _ if query.contains_key("list-type") => {
            (200, list_objects(objects, &query["prefix"], query.contains_key("delimiter")).into())
        }
        _ => objects.get(key).map_or((404, Vec::new()), |content| (200, content.clone())),
    }
}

fn list_objects(objects: &BTreeMap<String, Vec<u8>>, prefix: &str, has_delimiter: bool) -> String {
    let format_entry = |(key, content): (&String, &Vec<u8>)| {
        Some(match key.strip_prefix(prefix)?.split_once('/').filter(|_| has_delimiter) {
            Some((name, _)) => format!("<CommonPrefixes><Prefix>{prefix}{name}/</Prefix></CommonPrefixes>"),
            None => format!(
                "<Contents><Key>{key}</Key><Size>{}</Size><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>",
                content.len()
            ),
        })
    };
    let entries: std::collections::BTreeSet<_> = objects.iter().filter_map(format_entry).collect();
    format!("<ListBucketResult>{}</ListBucketResult>", String::from_iter(entries))
}

fn stalled_requests_are_retried() {
    let stall_once = |patterns| InjectedFailure { patterns, remaining_count: 1, status: None };
    let requests = [["GET", "list-type"], ["PUT", ".parquet"], ["PUT", "manifest.json"], ["GET", ".parquet"]];
    let store = MockStore::start(requests.map(stall_once).into());
    store.run_ibb(&["export", &create_clinic_database().url, "s3://bucket/x"]).assert_success();
    store.run_ibb(&["verify", "s3://bucket/x"]).assert_exit_code(0, &["5 rows"]);
    assert!(store.state.lock().unwrap().failures.iter().all(|failure| failure.remaining_count == 0));
}

fn export_resumes_after_store_outage() {
    let db = create_resumable_source();
    let export = ["export", &db.url, "s3://bucket/x", "--consistency", "none", "--resume", "--jobs", "1"];
    let failure = |status| InjectedFailure { patterns: ["PUT", "manifest.json"], remaining_count: usize::MAX, status };
    let store = MockStore::start(vec![failure(Some(503))]);
    store.run_ibb_with_timeout("10m", &export).assert_failure("connection_failed", &["503"]);
    assert_eq!(store.count_parts(), 2);
    store.state.lock().unwrap().failures = vec![failure(None)];
    store.run_ibb(&export).assert_failure("connection_failed", &["resuming", "timed out"]);
    store.state.lock().unwrap().failures =
        vec![InjectedFailure { patterns: ["PUT", ".parquet"], ..failure(Some(403)) }];
    store.run_ibb(&export).assert_exit_code(0, &["resuming"]);
    store.run_ibb(&["verify", "s3://bucket/x"]).assert_exit_code(0, &["6,000 rows"]);
}

tests![stalled_requests_are_retried, export_resumes_after_store_outage];
