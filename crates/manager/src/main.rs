//! The capve controller manager.

use std::process::ExitCode;

fn main() -> ExitCode {
    capve_manager::app::main()
}
