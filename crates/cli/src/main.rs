//! The `capve` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    capve_cli::main("capve")
}
