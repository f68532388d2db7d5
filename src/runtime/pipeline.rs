//! A producer and a consumer on two threads, connected by a bounded channel.

use std::{sync::mpsc, thread};

use anyhow::Result;

use crate::error::error;

const CHANNEL_CAPACITY: usize = 2;

/// Passes the items that `produce` sends to `consume`, which receives the producer's error as an item.
/// If the consumer fails, the producer's next send fails.
pub fn run_pipeline<T: Send, R>(
    produce: impl FnOnce(&mut dyn FnMut(T) -> Result<()>) -> Result<()> + Send,
    consume: impl FnOnce(&mut dyn Iterator<Item = Result<T>>) -> Result<R>,
) -> Result<R> {
    let (sender, receiver) = mpsc::sync_channel(CHANNEL_CAPACITY);
    thread::scope(|scope| {
        scope.spawn(move || {
            let producer_result = produce(&mut |item| {
                sender.send(Ok(Some(item))).map_err(|_| error!(Internal, "pipeline consumer closed the channel"))
            });
            sender.send(producer_result.map(|()| None)).ok();
        });
        // Only an explicit `None` ends the stream, so that a producer's panic is not mistaken for the end.
        let next = move || {
            receiver
                .recv()
                .unwrap_or_else(|_| Err(error!(Internal, "pipeline producer stopped unexpectedly")))
                .transpose()
        };
        consume(&mut std::iter::from_fn(next).fuse())
    })
}
