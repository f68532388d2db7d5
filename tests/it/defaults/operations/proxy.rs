//! A TCP proxy on loopback in front of a test's PostgreSQL database.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use crate::servers::TestDatabase;

#[derive(Default)]
struct ProxyState {
    /// The first request that contains this text disconnects the client, while the server keeps the session.
    disconnect_on: Option<String>,
    abandoned_sockets: Vec<TcpStream>,
    connection_count: usize,
}

pub struct DisconnectingProxy {
    pub url: String,
    state: Arc<Mutex<ProxyState>>,
}

impl DisconnectingProxy {
    pub fn start(db: &TestDatabase) -> Self {
        let mut url = url::Url::parse(&db.url).unwrap();
        let server_address = url.socket_addrs(|| Some(5432)).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        url.set_query(Some("sslmode=disable"));
        let proxy = Self { url: url.into(), state: Arc::default() };
        let state = proxy.state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                state.lock().unwrap().connection_count += 1;
                let server = TcpStream::connect(&server_address[..]).unwrap();
                client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
                let mut reply_reader = server.try_clone().unwrap();
                let mut reply_writer = client.try_clone().unwrap();
                thread::spawn(move || {
                    std::io::copy(&mut reply_reader, &mut reply_writer).ok();
                    reply_writer.shutdown(Shutdown::Both).ok();
                });
                let state = state.clone();
                thread::spawn(move || forward_requests(client, server, &state));
            }
        });
        proxy
    }

    pub fn disconnect_on(&self, request_text: &str) {
        self.state.lock().unwrap().disconnect_on = Some(request_text.to_owned());
    }

    pub fn get_connection_count(&self) -> usize {
        self.state.lock().unwrap().connection_count
    }
}

impl Drop for DisconnectingProxy {
    fn drop(&mut self) {
        for socket in &self.state.lock().unwrap().abandoned_sockets {
            socket.shutdown(Shutdown::Both).ok();
        }
    }
}

fn forward_requests(mut client: TcpStream, mut server: TcpStream, state: &Mutex<ProxyState>) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = client.read(&mut buffer) {
        let request = String::from_utf8_lossy(&buffer[..length]);
        let is_last = state.lock().unwrap().disconnect_on.take_if(|text| request.contains(text.as_str())).is_some();
        if is_last {
            client.shutdown(Shutdown::Both).ok();
        }
        server.write_all(&buffer[..length]).ok();
        if is_last {
            state.lock().unwrap().abandoned_sockets.push(server);
            return;
        }
    }
    server.shutdown(Shutdown::Both).ok();
}
