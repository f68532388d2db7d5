//! Failpoints, at which a test can stop a debug build: `IBB_FAILPOINT=ACTION:NAME[:NTH]`.
//!
//! `kill` exits the process immediately, `fail` returns an error, and `pause` waits for a line or EOF on
//! standard input. `list:all` prints the name of each failpoint that is reached.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;

use crate::error::bail;

pub fn trigger_failpoint(name: &str) -> Result<()> {
    static HIT_COUNT: AtomicU64 = AtomicU64::new(0);
    if !cfg!(debug_assertions) {
        return Ok(());
    }
    let Ok(setting) = std::env::var("IBB_FAILPOINT") else { return Ok(()) };
    let mut fields = setting.split(':');
    let action = fields.next();
    let requested_name = fields.next();
    let nth = fields.next().and_then(|nth| nth.parse().ok());
    if action == Some("list") {
        eprintln!("failpoint {name}");
    } else if requested_name == Some(name) && HIT_COUNT.fetch_add(1, Ordering::Relaxed) + 1 == nth.unwrap_or(1) {
        eprintln!("failpoint {name}");
        match action {
            Some("kill") => std::process::exit(137),
            Some("pause") => drop(std::io::stdin().read_line(&mut String::new())?),
            _ => bail!(Other, "stopped at failpoint {name}"),
        }
    }
    Ok(())
}
