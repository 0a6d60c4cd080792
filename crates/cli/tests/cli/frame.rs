//! What all commands share.

use std::process::Command;

use crate::support::*;

#[test]
fn it_names_itself_as_it_was_called_and_completes_its_commands() {
    let mut plugin = Command::new(env!("CARGO_BIN_EXE_kubectl-capve"));
    run(plugin.args(["doctor", "--help"]), "").says(0, &["Usage: kubectl capve doctor"]);
    for shell in ["bash", "zsh", "fish"] {
        run(&mut capve(&["completion", shell]), "").says(0, &["doctor", "kubeconfig"]);
    }
    run(&mut capve(&["docter"]), "").says(2, &["doctor"]);
}

#[test]
fn the_context_is_honoured_and_a_cluster_that_does_not_answer_has_its_own_exit_code() {
    // The port stays ours, and nothing listens on it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let kubeconfig = serde_json::json!({
        "clusters": [{ "name": "c", "cluster": { "server": format!("http://{}", socket.local_addr().unwrap()) } }],
        "users": [{ "name": "u", "user": {} }],
        "contexts": [{ "name": "down", "context": { "cluster": "c", "user": "u" } }],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, kubeconfig.to_string()).unwrap();
    let doctor = |context| {
        run(
            capve(&["doctor", "--context", context]).env("KUBECONFIG", file.path()),
            "",
        )
    };
    doctor("down").says(3, &["cannot ask the management cluster"]);
    doctor("absent").says(2, &["absent"]);
}
