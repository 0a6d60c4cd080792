//! Results go to standard output, as text or JSON; progress and errors go to standard error.
//!
//! Text may always be painted: the streams drop the colours unless they go to a terminal and
//! `NO_COLOR` is unset.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use crate::exit::{Exit, Failure, OrExit};

/// The style for success.
pub const GOOD: Style = AnsiColor::Green.on_default();
/// The style for warnings.
pub const WARN: Style = AnsiColor::Yellow.on_default();
/// The style for errors.
pub const BAD: Style = AnsiColor::Red.on_default().bold();
/// The style for headings and names.
pub const BOLD: Style = Style::new().bold();
/// The style for details.
pub const DIM: Style = Style::new().dimmed();

/// Goes to the start of the line, and erases it.
const ERASE_LINE: &str = "\r\x1b[2K";
/// Progress lines are cut to this width, because a line that wraps cannot be erased.
const PROGRESS_WIDTH: usize = 78;

/// Wraps `text` in the escape codes of a style.
pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Replaces control characters, so that text from Proxmox or a tenant cannot steer a terminal.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// A count with its noun, such as `1 cluster` or `2 clusters`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Shows what is being done until the guard is dropped, if standard error is a terminal.
pub fn progress(doing: impl Display) -> Progress {
    let dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    let progress = Progress {
        shown: io::stderr().is_terminal() && !dumb,
    };
    progress.set(doing);
    progress
}

/// Prints a message that is not part of the result to standard error.
pub fn notice(message: impl Display) {
    // There is nowhere left to report that standard error is closed.
    let _ = writeln!(anstream::stderr(), "{message}");
}

/// Prints the error that stopped the command, with its causes.
pub fn print_failure(failure: &Failure) {
    // Some libraries repeat a cause in the error that wraps it.
    let mut message = String::new();
    for cause in failure.error.chain().map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    notice(format_args!("{}{message}", paint(BAD, "error")));
}

/// The form of a result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For people
    #[default]
    Text,
    /// For programs, with stable field names
    Json,
}

/// A command's result. Its JSON has camelCase fields.
pub trait Render: Serialize {
    /// Renders the result as text that ends in a newline.
    fn text(&self) -> String;
}

/// Prints a command's result.
#[derive(Clone, Copy, Debug)]
pub struct Output {
    /// The form of the result.
    pub format: Format,
}

impl Output {
    /// Prints the result.
    pub fn result(self, result: &impl Render) -> Result<(), Failure> {
        match self.format {
            Format::Text => print(&result.text()),
            Format::Json => {
                let json = serde_json::to_string_pretty(result);
                print(&(json.or_exit(Exit::Problems, "cannot write JSON")? + "\n"))
            }
        }
    }
}

/// Writes to standard output. A reader that closes the pipe early, such as `head`, is no error.
pub fn print(text: &str) -> Result<(), Failure> {
    print_while_read(text).map(drop)
}

/// Like [`print`], but returns whether the pipe is still open.
pub fn print_while_read(text: &str) -> Result<bool, Failure> {
    let mut stdout = anstream::stdout();
    let written = stdout.write_all(text.as_bytes());
    match written.and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        result => (result.map(|()| true)).or_exit(Exit::Usage, "cannot write to standard output"),
    }
}

/// A line on the terminal that says what is being done. Dropping it erases the line.
#[derive(Debug)]
pub struct Progress {
    shown: bool,
}

impl Progress {
    /// Replaces the line.
    pub fn set(&self, doing: impl Display) {
        if self.shown {
            let line: String = doing.to_string().chars().take(PROGRESS_WIDTH).collect();
            let _ = write!(io::stderr(), "{ERASE_LINE}{line}…");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown {
            let _ = write!(io::stderr(), "{ERASE_LINE}");
        }
    }
}
