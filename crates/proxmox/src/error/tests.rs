use super::{ErrorKind::*, *};
use crate::testing::{VM, failure, node, scripted};

async fn error_of(status: u16, reason: &str, body: &str) -> Error {
    let (client, _) = scripted([Ok(failure(status, reason, body))]);
    client.start_vm(&node(), VM).await.unwrap_err()
}

#[rustfmt::skip]
const REFUSALS: &[(u16, &str, ErrorKind)] = &[
    (401, "no such user ('a@pve')", Unauthorized),
    (403, "Permission check failed", Forbidden),
    (403, "/, Sys.Modify for modifying tag 'x'", Forbidden),
    (403, "pool 'p' does not exist", NotFound),
    (500, "only root can set 'args' config", Forbidden),
    (500, "Configuration file 'nodes/a/qemu-server/100.conf' does not exist", NotFound),
    (500, "hostname lookup 'x' failed - failed to get address info", NotFound),
    (500, "no such cluster node 'x'", NotFound),
    (500, "unable to create VM 100: config file already exists", AlreadyExists),
    (500, "close (rename) atomic file '/etc/pve/x' failed: File exists", AlreadyExists),
    (500, "VM is locked (clone)", Locked),
    (500, "can't lock file '/var/lock/qemu-server/lock-100.conf' - got timeout", LockTimeout),
    (500, "cfs-lock 'storage-ceph' error: got lock request timeout", LockTimeout),
    (500, "cfs-lock 'storage-ceph' error: no quorum!", NoQuorum),
    (500, "cluster not ready - no quorum?", NoQuorum),
    (500, "checksum mismatch (file change by other user?)", StaleDigest),
    (500, "detected modified configuration - file changed by other user? Try again.", StaleDigest),
    (500, "can't remove VM 100 - protection mode enabled", Protected),
    (500, "unable to remove VM 100 - used in HA resources and purge parameter not set.", ManagedByHa),
    (500, "VM 100 is running - destroy failed", Running),
    (500, "VM 100 already running", Running),
    (500, "VM 100 is not running", NotRunning),
    (500, "QEMU guest agent is not running", AgentUnavailable),
    (500, "No QEMU guest agent configured", AgentUnavailable),
    (500, "Linked clone feature is not supported for 'lvm:base-1-disk-0'", InvalidParameter),
    (500, "can't clone VM to node 'x' (VM uses local storage)", InvalidParameter),
    (500, "storage 's' does not support 'iso' content", InvalidParameter),
    (400, "Parameter verification failed.", InvalidParameter),
    (595, "Connection timed out", HostUnreachable),
    (501, "Method 'GET /x' not implemented", Other),
    (302, "Found", BadReply),
    (404, "Not Found", BadReply),
];

#[tokio::test(start_paused = true)]
async fn a_known_refusal_has_its_kind_and_has_not_run() {
    for &(status, text, kind) in REFUSALS {
        let message = serde_json::json!({"data": null, "message": format!("{text}\n")});
        for (reason, body) in [(text, "{\"data\":null}"), ("", &message.to_string())] {
            let error = error_of(status, reason, body).await;
            assert_eq!(
                (error.kind(), error.may_have_run()),
                (kind, false),
                "{text}"
            );
            assert!(error.to_string().contains(text), "{error}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_unclear_failure_may_have_run() {
    for (status, text, kind) in [
        (500, "command 'cp' failed: exit code 1", Other),
        (500, "write failed: No space left on device", NoSpace),
        (
            400,
            "hotplug problem - unable to add net1",
            InvalidParameter,
        ),
        (504, "Gateway Timeout", Interrupted),
        (596, "does not exist", Interrupted),
        (204, "No Content", BadReply),
    ] {
        let error = error_of(status, text, "<html>").await;
        assert_eq!((error.kind(), error.may_have_run()), (kind, true), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn refused_parameters_are_named() {
    let body = r#"{"errors":{"name":"invalid format\n","cores":"too low"},"data":null}"#;
    let error = error_of(400, "Parameter verification failed.", body).await;
    assert_eq!(error.parameter_errors()["cores"], "too low");
    let text = "Parameter verification failed. cores: too low; name: invalid format";
    assert_eq!(error.to_string(), text);
}

#[test]
fn a_missing_privilege_is_named_when_proxmox_names_it() {
    let missing = |text| Error::new(Forbidden, text).missing_privilege();
    let named = missing("Permission check failed (/vms/100, VM.Audit|VM.Clone)").unwrap();
    assert_eq!(
        (&*named.path, &*named.privilege),
        ("/vms/100", "VM.Audit|VM.Clone")
    );
    assert_eq!(missing("Permission check failed"), None);
    assert_eq!(missing("Permission check failed (user != root@pam)"), None);
}

#[test]
fn a_message_is_one_bounded_line() {
    assert_eq!(Error::new(Other, "a\r\n\u{1b}b\n").to_string(), "a b");
    let long = Error::new(Other, "é".repeat(100_000)).to_string();
    assert_eq!(long.chars().count(), MAX_MESSAGE_CHARS + "...".len());
}

#[test]
fn a_zfs_pool_or_a_volume_group_that_is_away_proves_no_absence() {
    for text in [
        "could not activate storage 'tank', zfs error: cannot import 'tank': no such pool available",
        "no such volume group 'pve'",
    ] {
        assert_eq!(ErrorKind::of_text(text), ErrorKind::Other, "{text}");
    }
}

#[test]
fn a_bad_image_is_named_without_the_process_that_downloaded_it() {
    let error = Error::new(ErrorKind::BadImage, "Could not open 'a.qcow2.tmp_dwnl.823'");
    assert!(error.to_string().ends_with("'a.qcow2'"), "{error}");
}
