//! The `capve` command under the name by which kubectl finds its plugins.

use std::process::ExitCode;

fn main() -> ExitCode {
    capve_cli::main("kubectl capve")
}
