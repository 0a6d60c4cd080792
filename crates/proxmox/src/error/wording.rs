//! Rewrites the failures whose text hides the cause.
//!
//! The result has no time or process id, since a condition is written whenever its text changes.

use super::kind::READ_ONLY_CLUSTER_FILES;

/// Exit texts that say only that a program failed.
const GENERIC_EXIT_TEXTS: [&str; 4] = [
    "exited with code",
    "exit code",
    "migration aborted",
    "file information with qemu-img",
];

/// Words that mark a log line as an error, in lower case.
const ERROR_WORDS: [&str; 12] = [
    "error",
    "fail",
    "can't",
    "cannot",
    "could not",
    "unable",
    "not exist",
    "no such",
    "no space",
    "invalid",
    "refused",
    "kvm:",
];

/// Removes process ids from the text, and replaces the system error of a host without quorum with
/// an explanation.
pub(super) fn plain(text: &str) -> String {
    let is_read_only = (READ_ONLY_CLUSTER_FILES.iter()).all(|part| text.contains(part));
    match text.find("unable to ").filter(|_| is_read_only) {
        Some(start) => format!(
            "{}the host has no quorum, so it cannot write to /etc/pve",
            &text[..start]
        ),
        None => without_process_ids(text),
    }
}

pub(super) fn hides_cause(exit_text: &str) -> bool {
    GENERIC_EXIT_TEXTS
        .iter()
        .any(|words| exit_text.contains(words))
}

/// The exit text, followed by the first and the last error line in the log, if it has any.
pub(super) fn with_cause(exit_text: &str, log: &[String]) -> Option<String> {
    let lines = log.iter().map(|line| without_time(line));
    let mut errors = lines.filter(|line| is_error_line(line));
    let causes: Vec<_> = (errors.next().into_iter())
        .chain(errors.next_back())
        .collect();
    // A failed command is quoted whole, with the name of a temporary file.
    let outcome = exit_text.split(": command '").next().unwrap_or_default();
    (!causes.is_empty()).then(|| format!("{outcome}: {}", causes.join("; ")))
}

/// Proxmox ends the name of a temporary file with the id of the process that writes it.
fn without_process_ids(text: &str) -> String {
    let mut parts = text.split(".tmp_dwnl.");
    let first = parts.next().unwrap_or_default();
    let rest = parts.map(|part| part.trim_start_matches(|c: char| c.is_ascii_digit()));
    [first].into_iter().chain(rest).collect()
}

fn without_time(line: &str) -> &str {
    line.trim_start_matches(|c: char| !c.is_alphabetic()).trim()
}

fn is_error_line(line: &str) -> bool {
    let lower = line.to_lowercase();
    // A URL may hold a password or a signature. The other two only repeat the exit text.
    let is_left_out = ["://", "task error", "(duration "]
        .iter()
        .any(|part| lower.contains(part));
    !is_left_out && ERROR_WORDS.iter().any(|word| lower.contains(word))
}
