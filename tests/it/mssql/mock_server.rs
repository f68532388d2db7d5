//! A mock TDS server on loopback that sends predefined replies and records the requests.

use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use serde_json::{Value, json};

use crate::support::get_repository_path;

const BATCH: u8 = 1;
const ATTENTION: u8 = 6;
const BULK_LOAD: u8 = 7;
const LOGIN: u8 = 16;
const PRELOGIN: u8 = 18;
/// Latin1_General_CI_AS.
const COLLATION: [u8; 5] = [0x09, 0x04, 0xd0, 0x00, 0x00];
pub const NVARCHAR: [u8; 8] = [0xe7, 0x40, 0x1f, 0x09, 0x04, 0xd0, 0x00, 0x00];

type ReplyHandler = Box<dyn FnMut(&str) -> Vec<u8> + Send>;

#[derive(Default)]
struct MockServerState {
    /// The rows of each catalog query, by its label.
    views: Value,
    /// Pairs of a substring and the handler for batches that contain it. The last matching rule applies.
    rules: Vec<(String, ReplyHandler)>,
    batches: Vec<String>,
    bulk_loads: Vec<Vec<u8>>,
}

pub struct MockServer {
    pub port: u16,
    state: Arc<Mutex<MockServerState>>,
}

impl MockServer {
    /// A server with the catalog of `fixtures/mssql/catalog.json`.
    pub fn start() -> Self {
        let views = serde_json::from_slice(&std::fs::read(get_repository_path("fixtures/mssql/catalog.json")).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(MockServerState { views: views.unwrap(), ..MockServerState::default() }));
        let server = Self { port: listener.local_addr().unwrap().port(), state: state.clone() };
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || serve_connection(socket, &state));
            }
        });
        server.add_result_set("sp_getapplock", json!([{ "status": 0 }]));
        server
    }

    pub fn get_url(&self) -> String {
        format!("mssql://me:secret@127.0.0.1:{}/shop?encrypt=false", self.port)
    }

    pub fn edit_views(&self, edit: impl FnOnce(&mut Value)) {
        edit(&mut self.state.lock().unwrap().views);
    }

    pub fn add_reply(&self, pattern: &str, tokens: Vec<u8>) {
        self.add_reply_handler(pattern, move |_| tokens.clone());
    }

    /// Registers `reply` to compute the response to each batch that contains `pattern`.
    pub fn add_reply_handler(&self, pattern: &str, reply: impl FnMut(&str) -> Vec<u8> + Send + 'static) {
        self.state.lock().unwrap().rules.push((pattern.to_owned(), Box::new(reply)));
    }

    /// Replies with an array of objects as rows of text.
    pub fn add_result_set(&self, pattern: &str, rows: Value) {
        self.add_reply(pattern, [encode_result(rows.as_array().unwrap()), encode_done(0)].concat());
    }

    pub fn get_batches(&self) -> Vec<String> {
        self.state.lock().unwrap().batches.clone()
    }

    pub fn get_bulk_loads(&self) -> Vec<Vec<u8>> {
        self.state.lock().unwrap().bulk_loads.clone()
    }
}

fn serve_connection(mut socket: TcpStream, state: &Mutex<MockServerState>) -> io::Result<()> {
    socket.set_nodelay(true)?;
    loop {
        let mut header = [0; 8];
        let mut message = Vec::new();
        while header[1] & 1 == 0 {
            socket.read_exact(&mut header)?;
            (&socket).take(u64::from(u16::from_be_bytes([header[2], header[3]])) - 8).read_to_end(&mut message)?;
        }
        let reply = state.lock().unwrap().build_reply(header[0], message);
        let mut packets = reply.chunks(4000).peekable();
        while let Some(packet) = packets.next() {
            let [high, low] = (packet.len() as u16 + 8).to_be_bytes();
            let is_last = packets.peek().is_none();
            socket.write_all(&[&[4, u8::from(is_last), high, low, 0, 0, 1, 0], packet].concat())?;
        }
    }
}

impl MockServerState {
    fn build_reply(&mut self, kind: u8, message: Vec<u8>) -> Vec<u8> {
        match kind {
            // Version 16, and no encryption.
            PRELOGIN => vec![0, 0, 11, 0, 6, 1, 0, 17, 0, 1, 0xff, 16, 0, 0, 0, 0, 0, 2],
            LOGIN => [
                encode_token(0xe3, &[&[1], &encode_short_text("shop"), &[0]]),
                encode_token(0xe3, &[&[7, 5], &COLLATION, &[0]]),
                encode_token(0xad, &[&[1, 0x74, 0, 0, 4], &encode_short_text("Scripted"), &[16, 0, 0, 0]]),
                encode_token(0xe3, &[&[4], &encode_short_text("4096"), &encode_short_text("4096")]),
                encode_done(0),
            ]
            .concat(),
            BATCH => {
                let (units, _) = message[usize::from(message[0])..].as_chunks();
                let sql = String::from_utf16(&units.iter().map(|&unit| u16::from_le_bytes(unit)).collect::<Vec<_>>())
                    .unwrap();
                let reply = self.rules.iter_mut().rfind(|(text, _)| sql.contains(text)).map(|(_, reply)| reply(&sql));
                let reply = reply.unwrap_or_else(|| self.build_catalog_results(&sql));
                self.batches.push(sql);
                reply
            }
            BULK_LOAD => {
                self.bulk_loads.push(message);
                self.rules
                    .iter_mut()
                    .rfind(|(text, _)| text == "the rows")
                    .map_or(encode_done(0), |(_, reply)| reply(""))
            }
            ATTENTION => encode_done(0x20),
            _ => panic!("unexpected packet of type {kind}"),
        }
    }

    fn build_catalog_results(&self, sql: &str) -> Vec<u8> {
        let mut reply = Vec::new();
        for (end, _) in sql.match_indices("' AS label") {
            let label = sql[..end].trim_end_matches('\'').rsplit('\'').next().unwrap();
            let mut rows = self.views[label].as_array().cloned().unwrap_or_default();
            rows.iter_mut().for_each(|row| row["label"] = label.into());
            reply.extend(if rows.is_empty() { Vec::new() } else { encode_result(&rows) });
        }
        [reply, encode_done(0)].concat()
    }
}

pub fn encode_utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn encode_short_text(text: &str) -> Vec<u8> {
    [vec![text.len() as u8], encode_utf16(text)].concat()
}

fn encode_token(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&[kind][..], &(body.len() as u16).to_le_bytes(), &body].concat()
}

pub fn encode_done(status: u8) -> Vec<u8> {
    [&[0xfd, status][..], &[0; 11]].concat()
}

/// Encodes a DONE token that reports `row_count` affected rows.
pub fn encode_row_count(row_count: u64) -> Vec<u8> {
    [&[0xfd, 0x10, 0, 0xc5, 0][..], &row_count.to_le_bytes()].concat()
}

/// Encodes an ERROR token if `severity` is above 10, or else an INFO token, followed by the final DONE token.
pub fn encode_message(number: u32, severity: u8, text: &str) -> Vec<u8> {
    let (kind, status) = if severity > 10 { (0xaa, 2) } else { (0xab, 0) };
    let length = (text.len() as u16).to_le_bytes();
    [
        encode_token(kind, &[&number.to_le_bytes(), &[1, severity], &length, &encode_utf16(text), &[0; 6]]),
        encode_done(status),
    ]
    .concat()
}

/// Describes nullable columns, each by its name and its TYPE_INFO.
pub fn encode_metadata(columns: &[(&str, &[u8])]) -> Vec<u8> {
    let column = |(name, kind): &(&str, &[u8])| [&[0, 0, 0, 0, 1, 0], *kind, &encode_short_text(name)].concat();
    [0x81].into_iter().chain((columns.len() as u16).to_le_bytes()).chain(columns.iter().flat_map(column)).collect()
}

/// Encodes a result set of `nvarchar` columns, with the DONE_MORE status.
pub fn encode_result(rows: &[Value]) -> Vec<u8> {
    let names: std::collections::BTreeSet<_> = rows.iter().flat_map(|row| row.as_object().unwrap().keys()).collect();
    let mut tokens = encode_metadata(&names.iter().map(|name| (name.as_str(), &NVARCHAR[..])).collect::<Vec<_>>());
    for row in rows {
        tokens.push(0xd1);
        for value in names.iter().map(|name| &row[name]) {
            let text = encode_utf16(&value.as_str().map_or(value.to_string(), str::to_owned));
            tokens.extend(if value.is_null() {
                vec![0xff; 2]
            } else {
                [&(text.len() as u16).to_le_bytes(), &text[..]].concat()
            });
        }
    }
    [tokens, encode_done(1)].concat()
}
