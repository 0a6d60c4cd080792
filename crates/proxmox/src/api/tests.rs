//! Replies that are odd, old or broken. The contract suite covers the ordinary ones.

use bytes::Bytes;
use http::Response;

use crate::{
    ConfigUpdate, ErrorKind, GuestKind, NodeState, PowerState, TaskFilter, TaskState, VmRow,
    testing::{UPID, VM, answering, data, failure, node, scripted},
};

#[tokio::test]
async fn one_malformed_row_costs_only_itself() {
    let rows = r#"[
        {"type":"lxc","vmid":"102","node":"pve1","name":2024,"status":"paused","maxmem":"1024",
         "maxcpu":1.5,"template":true,"tags":"b;a","lock":{"odd":[1]}},
        null, 7, "text", {}, {"type":"qemu","vmid":7,"node":"pve1"}, {"type":"qemu","vmid":101},
        {"type":"qemu","vmid":100,"node":"pve1","status":"unknown","uptime":5},
        {"type":"sdn","node":"pve1"}, {"type":"node","node":"pve2","status":"offline"}
    ]"#;
    let all = answering(rows).cluster_resources().await.unwrap();
    let container = VmRow {
        kind: GuestKind::Container,
        name: Some("2024".into()),
        power: PowerState::Running,
        memory_bytes: Some(1024),
        cpus: Some(1),
        is_template: true,
        tags: crate::Tags::from_list("a;b"),
        ..VmRow::new("102".parse().unwrap(), node())
    };
    assert_eq!(all.vms, [VmRow::new(VM, node()), container]);
    assert_eq!(
        (all.nodes[0].state, all.nodes[0].memory_bytes),
        (NodeState::Offline, None)
    );
}

#[tokio::test]
async fn text_in_another_encoding_does_not_fail_a_list() {
    let body = b"{\"data\":[{\"iface\":\"vmbr0\",\"comments\":\"caf\xe9\"}]}";
    let (client, _) = scripted([Ok(Response::new(Bytes::from_static(body)))]);
    assert_eq!(client.bridges(&node()).await.unwrap()[0].name, "vmbr0");
}

#[tokio::test]
async fn a_reply_of_another_shape_is_an_error() {
    let node = node();
    let mut update = ConfigUpdate::default();
    update.set("cores", 2);
    for body in ["", "<html>", "{}", "[]", r#"{"data":["#] {
        let (client, _) = scripted((0..5).map(|_| Ok(Response::new(body.into()))));
        let errors = [
            client.is_id_free(VM).await.unwrap_err(),
            client.cluster_resources().await.unwrap_err(),
            client.vm_config(&node, VM).await.unwrap_err(),
            client
                .update_vm_config(&node, VM, &update)
                .await
                .unwrap_err(),
            client
                .resize_disk(&node, VM, "scsi0", 1, None)
                .await
                .unwrap_err(),
        ];
        assert_eq!(
            errors.map(|error| error.kind()),
            [ErrorKind::BadReply; 5],
            "{body}"
        );
    }
    for json in ["null", "{}", r#""101""#] {
        assert!(answering(json).is_id_free(VM).await.is_err(), "{json}");
        assert!(
            answering(json).vm_config(&node, VM).await.is_err(),
            "{json}"
        );
        assert!(answering(json).cluster_resources().await.is_err(), "{json}");
        assert!(answering(json).cluster_status().await.is_err(), "{json}");
    }
}

#[tokio::test]
async fn an_id_is_taken_only_if_proxmox_says_so() {
    let refusal = |why| {
        Ok(failure(
            400,
            "",
            &format!(r#"{{"errors":{{"vmid":"{why}"}}}}"#),
        ))
    };
    let (client, _) = scripted([refusal("VM 100 already exists"), refusal("invalid format")]);
    assert_eq!(client.is_id_free(VM).await, Ok(false));
    assert!(client.is_id_free(VM).await.is_err());
}

#[tokio::test]
async fn a_standalone_host_has_quorum() {
    let client = answering(r#"[{"type":"node","name":"pve1","online":1,"local":1}]"#);
    let status = client.cluster_status().await.unwrap();
    assert_eq!((status.name, status.is_quorate), (None, true));
}

#[tokio::test]
async fn an_early_resize_gives_no_task() {
    let client = answering("null");
    assert_eq!(
        client.resize_disk(&node(), VM, "scsi0", 1, None).await,
        Ok(None)
    );
}

#[tokio::test]
async fn task_rows_tell_running_from_success_from_failure() {
    let rows = serde_json::json!([
        {"upid": UPID, "status": "RUNNING"},
        {"upid": UPID},
        {"upid": UPID, "status": "OK", "endtime": "9"},
        {"upid": UPID, "status": "WARNINGS: 2", "endtime": 9},
        {"upid": UPID, "status": "VM is locked (backup)", "endtime": 9},
        {"upid": UPID, "endtime": 9},
        {"upid": "UPID:", "status": "OK"},
    ]);
    let client = answering(&rows.to_string());
    let tasks = client.tasks(&node(), &TaskFilter::default()).await.unwrap();
    let describe = |task: &crate::Task| match &task.state {
        TaskState::Running => "running".to_owned(),
        TaskState::Ok { warnings } => format!("ok {warnings} at {}", task.end_time.unwrap()),
        TaskState::Failed(error) => error.kind().to_string(),
    };
    let states: Vec<_> = tasks.iter().map(describe).collect();
    assert_eq!(
        states,
        [
            "running",
            "running",
            "ok 0 at 9",
            "ok 2 at 9",
            "Locked",
            "Interrupted"
        ]
    );
}

#[tokio::test]
async fn values_cannot_break_out_of_a_form_or_a_path() {
    let (client, script) = scripted([data("null"), data(&format!("{UPID:?}"))].map(Ok));
    let mut update = ConfigUpdate::default();
    update
        .set("tags", "a;b")
        .set("description", "x=1&y +é\n")
        .delete("ide2")
        .delete("net1");
    client.update_vm_config(&node(), VM, &update).await.unwrap();
    let form = "delete=ide2%2Cnet1&description=x%3D1%26y%20%2B%C3%A9%0A&tags=a%3Bb";
    assert_eq!(script.request(0).body(), form);

    let volume = "local:iso/a+b%2F?c#d".parse().unwrap();
    client.delete_volume(&node(), &volume).await.unwrap();
    let uri = "/api2/json/nodes/pve1/storage/local/content/local:iso/a+b%252F%3Fc%23d";
    assert_eq!(script.request(1).uri(), uri);

    for volume in [
        "local:iso/../../../../qemu/100",
        "local:iso/./a",
        "local:iso//a",
    ] {
        let refused = client
            .delete_volume(&node(), &volume.parse().unwrap())
            .await;
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidParameter);
    }
    assert_eq!(script.count(), 2);
}

#[tokio::test]
async fn an_upload_whose_name_proxmox_would_change_is_not_sent() {
    let (client, script) = scripted([]);
    let (node, storage) = (node(), "local".parse().unwrap());
    for name in ["a b.iso", "../a.iso", "a\".iso", "a.txt", ".iso"] {
        let outcome = client.upload_iso(&node, &storage, name, Bytes::new()).await;
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::InvalidParameter);
    }
    assert_eq!(script.count(), 0);
}
