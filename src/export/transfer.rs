//! Runs a plan's tasks on several connections, writes their parts, and replaces lost connections.

use std::{
    fmt,
    sync::{
        Once, OnceLock,
        atomic::{AtomicU64, AtomicUsize, Ordering},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result};

use super::{ExportLimiter, ExportPlan, ExportTask, resume::Checkpoints};
use crate::{
    batch::Batch,
    bundle::{BundleWriter, DEFAULT_PART_BYTES, MIN_PART_BYTES, TableWriter, WrittenParts, is_large_batch},
    engine::{BatchSink, Source},
    error::{Classify, DatabaseErrorKind, ErrorKind, error},
    runtime::{self, Context, MemoryShare, ProgressTracker, StepCompleted, failpoint},
    schema::Consistency,
};

/// A reader's memory in addition to its open part, of which it has two copies while closing it.
const READER_BYTES: usize = 24 << 20;
/// The maximum number of consecutive retries in which no task completes.
const MAX_RETRIES: usize = 3;
/// The delay before each attempt to connect, when no connection is left.
const RECONNECT_DELAYS: [Duration; 3] = [Duration::ZERO, Duration::from_secs(1), Duration::from_secs(3)];

/// The context of a transient error of the source, as opposed to one of the bundle's store.
#[derive(Debug)]
struct ConnectionLost;

impl fmt::Display for ConnectionLost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the connection to the source failed")
    }
}

fn tag_source_error(error: anyhow::Error) -> anyhow::Error {
    if DatabaseErrorKind::from_error(&error) == DatabaseErrorKind::Transient {
        error.context(ConnectionLost)
    } else {
        error
    }
}

struct ExportWorker {
    source: Box<dyn Source>,
    is_lost: bool,
}

/// The first worker began the snapshot. It stays in the pool when lost, because new connections are opened through it.
struct WorkerPool(Vec<ExportWorker>);

impl WorkerPool {
    /// Opens snapshot connections until `count` are usable, or the source allows no more.
    fn open_connections(&mut self, count: usize, limiter: &ExportLimiter) -> Result<()> {
        while self.get_usable_workers().len() < count
            && let Some(mut source) = self.0[0].source.open_snapshot_connection()?
        {
            limiter.register_canceller(&mut *source)?;
            self.0.push(ExportWorker { source, is_lost: false });
        }
        Ok(())
    }

    fn get_usable_workers(&mut self) -> Vec<&mut ExportWorker> {
        self.0.iter_mut().filter(|worker| !worker.is_lost).collect()
    }

    /// Returns whether any connection can still read the snapshot.
    fn reconnect(&mut self, count: usize, consistency: Consistency, limiter: &ExportLimiter) -> bool {
        self.0.extract_if(1.., |worker| worker.is_lost).for_each(drop);
        if consistency == Consistency::Lock && self.0[0].is_lost {
            return false;
        }
        for delay in RECONNECT_DELAYS {
            thread::sleep(delay);
            // This fails if the snapshot no longer exists; the remaining connections are then sufficient.
            self.open_connections(count, limiter).ok();
            if !self.get_usable_workers().is_empty() {
                return true;
            }
        }
        false
    }

    /// The server releases the locks of a session that it ends, and the other sessions do not notice.
    fn confirm_locks(&mut self) -> Result<()> {
        let source = &mut self.0[0].source;
        let ping = format!("SELECT 1 {}", source.dialect().get_dummy_from_clause());
        source.query(&ping).map(drop).context("the connection that held the locks of --consistency lock was lost")
    }
}

impl Drop for WorkerPool {
    /// The first connection may own what the others read, such as a database snapshot.
    fn drop(&mut self) {
        self.0.drain(..).rev().for_each(drop);
    }
}

#[derive(Default)]
struct TableProgress {
    task_count: usize,
    started: Once,
    finished_task_count: AtomicUsize,
    row_count: AtomicU64,
}

pub struct ExportTransfer<'a> {
    pub context: Context<'a>,
    pub writer: &'a BundleWriter,
    pub plan: &'a ExportPlan,
    pub checkpoints: &'a Checkpoints<'a>,
    pub limiter: &'a ExportLimiter,
}

/// The state that the workers share.
struct TransferState<'a> {
    progress_bar: &'a dyn ProgressTracker,
    part_bytes: usize,
    worker_count: usize,
    core_count: usize,
    tables: Vec<TableProgress>,
    /// One for each task of the plan.
    results: Vec<OnceLock<WrittenParts>>,
}

impl ExportTransfer<'_> {
    /// Returns the written parts of each task of the plan. `source` must have begun its snapshot.
    pub fn run(&self, source: Box<dyn Source>) -> Result<Vec<WrittenParts>> {
        let plan = self.plan;
        let context = Context { memory: self.context.memory.without_bytes(plan.definition_bytes), ..self.context };
        let mut pool = WorkerPool(vec![ExportWorker { source, is_lost: false }]);
        let requested_count = context.get_worker_count(READER_BYTES + 2 * MIN_PART_BYTES).min(plan.tasks.len());
        pool.open_connections(requested_count, self.limiter)?;
        let worker_count = pool.0.len();
        if worker_count < requested_count {
            context.progress.report_note(&format!(
                "reading on {worker_count} of {requested_count} connections: the source rejected more, or cannot \
                 share its snapshot with them"
            ));
        }
        let part_bytes = (context.memory.get_share_bytes(MemoryShare::ExportWorkers) / worker_count)
            .saturating_sub(READER_BYTES)
            / 3;
        let progress_bar = context.progress.start_progress_bar(
            "export",
            plan.tables.iter().map(|table| table.get_source_table().estimated_row_count).sum(),
        );
        let mut tables: Vec<_> = plan.tables.iter().map(|_| TableProgress::default()).collect();
        plan.tasks.iter().for_each(|task| tables[task.table_index].task_count += 1);
        let shared = TransferState {
            progress_bar: &*progress_bar,
            part_bytes: part_bytes.clamp(MIN_PART_BYTES, DEFAULT_PART_BYTES),
            worker_count,
            core_count: thread::available_parallelism().map_or(1, usize::from),
            tables,
            results: plan.tasks.iter().map(|_| OnceLock::new()).collect(),
        };
        failpoint::trigger_failpoint("before-transfer")?;
        self.export_with_retries(&mut pool, &shared)?;
        if plan.manifest.consistency == Consistency::Lock && pool.0.len() > 1 {
            pool.confirm_locks()?;
        }
        pool.get_usable_workers().first_mut().map_or(Ok(()), |worker| worker.source.confirm_snapshot())?;
        shared
            .results
            .into_iter()
            .map(|result| result.into_inner().context_as(ErrorKind::Internal, "an export task did not run"))
            .collect()
    }

    fn export_with_retries(&self, pool: &mut WorkerPool, shared: &TransferState) -> Result<()> {
        let list_pending =
            || Vec::from_iter((0..shared.results.len()).filter(|&index| shared.results[index].get().is_none()));
        let mut pending = list_pending();
        let mut retry_count = 0;
        loop {
            let task_groups = self.plan.group_small_tasks(&pending, shared.worker_count);
            let outcome =
                runtime::map_on_workers(&mut pool.get_usable_workers(), &task_groups, |worker, task_group| {
                    let outcome = self.export_task_group(&mut *worker.source, task_group, shared);
                    worker.is_lost = outcome.is_err();
                    outcome
                });
            let error = match outcome {
                Ok(_) => return Ok(()),
                Err(error) if !error.is::<ConnectionLost>() || self.limiter.get_remaining_time().is_zero() => {
                    return Err(error);
                }
                Err(error) => error,
            };
            let still_pending = list_pending();
            retry_count = if still_pending.len() < pending.len() { 1 } else { retry_count + 1 };
            pending = still_pending;
            if retry_count > MAX_RETRIES {
                return Err(error.context(format!("stopped after {MAX_RETRIES} retries")));
            }
            if !pool.reconnect(shared.worker_count, self.plan.manifest.consistency, self.limiter) {
                return Err(error.context("no new connection can join the export's snapshot, so run the export again"));
            }
            self.context.progress.report_note(&format!("{error:#}; retrying on another connection"));
        }
    }

    /// `task_group` has indexes of the plan's tasks.
    fn export_task_group(&self, source: &mut dyn Source, task_group: &[usize], shared: &TransferState) -> Result<()> {
        let plan = self.plan;
        if task_group.len() > 1 {
            let tasks = task_group.iter().map(|&index| &plan.tasks[index]);
            let reads: Vec<_> =
                tasks.map_while(|task| plan.tables[task.table_index].build_plain_read(&task.segment)).collect();
            source.prefetch_reads(&reads).map_err(tag_source_error).context("cannot export the small tables")?;
        }
        for &index in task_group {
            self.context.cancellation.fail_if_cancelled()?;
            let written = self.export_task(source, &plan.tasks[index], shared)?;
            shared.results[index].set(written).map_err(|_| error!(Internal, "export task {index} ran twice"))?;
        }
        Ok(())
    }

    fn export_task(&self, source: &mut dyn Source, task: &ExportTask, shared: &TransferState) -> Result<WrittenParts> {
        let started = Instant::now();
        let name = self.plan.tables[task.table_index].get_source_table().name.to_string();
        let progress = &shared.tables[task.table_index];
        progress.started.call_once(|| self.context.start_step(&self.plan.manifest.origin.address, "export", &name));
        let written = match self.checkpoints.find_finished(task)? {
            Some(written) => written,
            None => self.write_task_parts(source, task, shared).with_context(|| format!("cannot export {name}"))?,
        };
        progress.row_count.fetch_add(written.parts.iter().map(|part| part.row_count).sum(), Ordering::Relaxed);
        if progress.finished_task_count.fetch_add(1, Ordering::AcqRel) + 1 == progress.task_count {
            self.context.progress.report_step(StepCompleted {
                database: &self.plan.manifest.origin.address,
                table: &name,
                step: "exported",
                row_count: Some(progress.row_count.load(Ordering::Relaxed)),
                elapsed: started.elapsed(),
            });
        }
        Ok(written)
    }

    /// Once a table's readers use every core, encoding on a second thread only adds context switches.
    fn needs_encoder_thread(&self, source: &dyn Source, task: &ExportTask, shared: &TransferState) -> bool {
        // A size of 0 may only mean that it is not known.
        let is_small =
            self.plan.is_small(task) && self.plan.tables[task.table_index].get_source_table().estimated_bytes > 0;
        let busy_core_count = shared.tables[task.table_index].task_count.min(shared.worker_count);
        !is_small && (!source.has_server_side_streaming() || busy_core_count < shared.core_count)
    }

    fn write_task_parts(
        &self,
        source: &mut dyn Source,
        task: &ExportTask,
        shared: &TransferState,
    ) -> Result<WrittenParts> {
        let table = &self.plan.tables[task.table_index];
        let indexes = (task.table_index, task.segment_index);
        let mut table_writer =
            TableWriter::new(self.writer, &self.plan.manifest.format, &table.entry, indexes, shared.part_bytes);
        let needs_encoder_thread = self.needs_encoder_thread(source, task, shared);
        let mut read = |send: BatchSink| {
            let mut has_sink_failed = false;
            let outcome = table.read(source, &task.segment, self.limiter.get_batch_limit(), &mut |batch| {
                self.context
                    .cancellation
                    .fail_if_cancelled()
                    .and_then(|()| self.limiter.acquire_bytes(batch.get_size_bytes()))
                    .and_then(|()| send(batch))
                    .inspect_err(|_| has_sink_failed = true)
            });
            outcome.map_err(|error| if has_sink_failed { error } else { tag_source_error(error) })
        };
        let mut write =
            |batch: Batch| table_writer.write(&batch).map(|()| shared.progress_bar.add_rows(batch.row_count as u64));
        if needs_encoder_thread {
            encode_concurrently(read, write)?;
        } else {
            read(&mut write)?;
        }
        let written = table_writer.finish()?;
        self.checkpoints.record_finished(task, &written)?;
        Ok(written)
    }
}

/// The reader waits until a large batch has been written, so that several are never queued.
fn encode_concurrently(
    read: impl FnOnce(BatchSink) -> Result<()> + Send,
    mut write: impl FnMut(Batch) -> Result<()>,
) -> Result<()> {
    let (written_sender, written_receiver) = mpsc::channel();
    runtime::run_pipeline(
        move |send| {
            read(&mut |batch| {
                let is_large = is_large_batch(&batch);
                send(batch)?;
                if is_large {
                    written_receiver.recv()?;
                }
                Ok(())
            })
        },
        move |batches| {
            for batch in batches {
                let batch = batch?;
                let is_large = is_large_batch(&batch);
                write(batch)?;
                if is_large {
                    written_sender.send(()).ok();
                }
            }
            Ok(())
        },
    )
}
