//! Exit codes, and the error that carries one.

use std::{fmt::Display, process::ExitCode};

/// The exit codes, for `--help`.
pub const HELP: &str = "Exit codes:
  0  All is well
  1  Problems were found
  2  The arguments or the input cannot be used
  3  The management cluster or Proxmox could not be asked";

/// The exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// All is well.
    Success = 0,
    /// The command ran, and found problems.
    Problems = 1,
    /// The arguments or the input cannot be used.
    Usage = 2,
    /// The management cluster or Proxmox did not answer, or refused.
    Unreachable = 3,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// An error that stopped a command before it had a result.
#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub error: anyhow::Error,
}

impl Failure {
    /// A failure that has no cause but its message.
    pub fn new(exit: Exit, message: impl Display) -> Self {
        let error = anyhow::anyhow!("{message}");
        Self { exit, error }
    }

    /// A failure that the arguments or the input caused.
    pub fn usage(message: impl Display) -> Self {
        Self::new(Exit::Usage, message)
    }
}

/// What every command returns.
pub type Outcome = Result<Exit, Failure>;

/// Gives an error its exit code.
pub trait OrExit<T> {
    /// Fails with `exit`, and says `context` before the cause.
    fn or_exit(self, exit: Exit, context: impl Display) -> Result<T, Failure>;
}

impl<T, E: Into<anyhow::Error>> OrExit<T> for Result<T, E> {
    fn or_exit(self, exit: Exit, context: impl Display) -> Result<T, Failure> {
        self.map_err(|error| Failure {
            exit,
            error: error.into().context(context.to_string()),
        })
    }
}
