//! What a run writes down: logs, panics, the faults that fired and, on request, a trace.
//!
//! Each run has its own thread, so the recording is thread-local.

use std::{cell::RefCell, collections::BTreeMap, fmt::Write as _, io, panic, sync::Once};

use tokio::time::Instant;
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// How often each kind of fault fired.
pub type Tally = BTreeMap<String, u64>;

#[derive(Default)]
pub(crate) struct Record {
    /// When the run began, if it is traced.
    traced_from: Option<Instant>,
    pub trace: String,
    pub fired: Tally,
    logs: String,
    panics: Vec<String>,
}

thread_local! {
    static RECORD: RefCell<Record> = RefCell::default();
}

/// Resets this thread's recording.
pub(crate) fn begin(traced: bool) {
    static HOOKS: Once = Once::new();
    HOOKS.call_once(|| {
        let levels = Targets::new().with_default(Level::TRACE).with_targets([
            ("tower", Level::INFO),
            ("kube", Level::DEBUG),
            // This module logs wall-clock times, which a replay could not repeat.
            ("kube_runtime::utils::stream_backoff", Level::INFO),
        ]);
        let lines = fmt::layer()
            .without_time()
            .with_ansi(false)
            .with_writer(|| LogWriter);
        tracing_subscriber::registry()
            .with(levels)
            .with(lines)
            .try_init()
            .ok();
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            RECORD.with_borrow_mut(|record| record.panics.push(panic.to_string()));
            report(panic);
        }));
    });
    RECORD.set(Record {
        traced_from: traced.then(Instant::now),
        ..Record::default()
    });
}

pub(crate) fn end() -> Record {
    RECORD.take()
}

/// Adds a line to the trace, if there is one.
pub(crate) fn note(line: impl FnOnce() -> String) {
    if let Some(start) = RECORD.with_borrow(|record| record.traced_from) {
        let (seconds, line) = (start.elapsed().as_secs_f64(), line());
        RECORD.with_borrow_mut(|record| writeln!(record.trace, "{seconds:9.3} {line}").ok());
    }
}

pub(crate) fn count(fault: &str, times: u64) {
    RECORD.with_borrow_mut(|record| *record.fired.entry(fault.to_owned()).or_default() += times);
}

pub(crate) fn take_logs() -> String {
    RECORD.with_borrow_mut(|record| std::mem::take(&mut record.logs))
}

pub(crate) fn take_panics() -> Vec<String> {
    RECORD.with_borrow_mut(|record| std::mem::take(&mut record.panics))
}

struct LogWriter;

impl io::Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line);
        RECORD.with_borrow_mut(|record| record.logs.push_str(&text));
        note(|| format!("log {}", text.trim()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
