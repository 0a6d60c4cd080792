//! The report, which is printed line by line as the steps end.

use std::{io::Write as _, process::ExitCode, time::Instant};

use anyhow::Result;
use parking_lot::Mutex;

#[derive(Default)]
pub struct Report(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each text that must not be published, and what stands in its place.
    hidden: Vec<(String, &'static str)>,
    passed: usize,
    failed: usize,
    skipped: usize,
}

impl Report {
    pub fn hide(&self, text: &str, instead: &'static str) {
        self.0.lock().hidden.push((text.into(), instead));
    }

    pub fn say(&self, text: &str) {
        let state = self.0.lock();
        let hidden = state.hidden.iter().filter(|(it, _)| !it.is_empty());
        let text = hidden.fold(text.to_owned(), |text, (it, instead)| {
            text.replace(it, instead)
        });
        // The clean-up must go on when the terminal or the pipe has closed.
        let _ = writeln!(std::io::stdout(), "{text}");
    }

    /// Runs a step, whose result says what it found. Returns whether it passed.
    pub async fn step(&self, name: &str, step: impl Future<Output = Result<String>>) -> bool {
        let started = Instant::now();
        let outcome = Box::pin(step).await;
        let time = format!("{} s", started.elapsed().as_secs());
        match &outcome {
            Ok(found) => {
                self.0.lock().passed += 1;
                self.row("ok", name, &time, found);
            }
            Err(error) => {
                self.0.lock().failed += 1;
                self.row("FAILED", name, &time, &format!("{error:#}"));
            }
        }
        outcome.is_ok()
    }

    pub fn skip(&self, name: &str, reason: &str) {
        self.0.lock().skipped += 1;
        self.row("skipped", name, "", reason);
    }

    fn row(&self, verdict: &str, name: &str, time: &str, text: &str) {
        let text = text.trim().replace('\n', &format!("\n{:35}", ""));
        self.say(&format!("{verdict:<8}{name:<19}{time:>6}  {text}"));
    }

    pub fn close(&self) -> ExitCode {
        let State {
            passed,
            failed,
            skipped,
            ..
        } = *self.0.lock();
        self.say(&format!(
            "{passed} passed, {failed} failed, {skipped} skipped"
        ));
        u8::from(failed > 0).into()
    }
}
