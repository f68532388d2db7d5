//! Finds the socket of a thin connection, which the driver does not expose.

use std::{
    net::TcpStream,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use socket2::{SockRef, TcpKeepalive};

use crate::error::error;

/// Returns a second handle to the socket, with TCP keepalive enabled; `None` where sockets cannot be enumerated.
///
/// The driver's call timeout is the socket's receive timeout. So a value that no other socket has identifies it.
pub fn acquire_socket(connection: &oracledb::Connection) -> Result<Option<TcpStream>> {
    static CONNECTION_COUNT: AtomicU64 = AtomicU64::new(0);
    let marker = Duration::from_secs(20_000 + CONNECTION_COUNT.fetch_add(1, Relaxed) % 10_000);
    let set_timeout =
        |timeout| connection.set_call_timeout(timeout).map_err(|error| error!(ConnectionFailed, "{error}"));
    set_timeout(Some(marker))?;
    let socket = find_by_read_timeout(marker);
    set_timeout(None)?;
    if let Some(socket) = &socket {
        let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
        SockRef::from(socket).set_tcp_keepalive(&keepalive)?;
    }
    Ok(socket)
}

#[cfg(unix)]
#[expect(unsafe_code, reason = "borrows the socket that the driver owns")]
fn find_by_read_timeout(timeout: Duration) -> Option<TcpStream> {
    use std::os::fd::BorrowedFd;

    std::fs::read_dir("/dev/fd").ok()?.flatten().find_map(|entry| {
        let number = entry.file_name().to_str()?.parse().ok().filter(|number| *number >= 0)?;
        // SAFETY: `getsockopt` changes nothing, and fails for a descriptor that is closed or is not a socket. Only the
        // matching descriptor is duplicated, and the caller's connection keeps that one open.
        let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
        SockRef::from(&descriptor).read_timeout().ok()?.filter(|actual| *actual == timeout)?;
        descriptor.try_clone_to_owned().ok().map(TcpStream::from)
    })
}

#[cfg(not(unix))]
fn find_by_read_timeout(_: Duration) -> Option<TcpStream> {
    None
}
