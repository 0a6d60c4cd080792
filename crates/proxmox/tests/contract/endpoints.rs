//! One installation behind an HTTPS endpoint on each host.

use std::sync::Arc;

use capve_proxmox::{
    Client, Credentials, ErrorKind, Failover, HttpsTransport, Options, Transport, Trust,
};
use capve_sim::{
    Config, Server, Simulator,
    config::{ADMIN_SECRET, ADMIN_TOKEN},
    faults::Action,
};

fn way(server: &Server, trust: &Trust) -> Arc<dyn Transport> {
    Arc::new(HttpsTransport::new(&server.url().parse().unwrap(), trust).unwrap())
}

fn client(ways: Vec<Arc<dyn Transport>>) -> Client {
    let credentials = Credentials::token(ADMIN_TOKEN, ADMIN_SECRET).unwrap();
    Client::new(
        Arc::new(Failover::new(ways)),
        credentials,
        Options::default(),
    )
}

#[tokio::test]
async fn work_goes_on_while_any_endpoint_lives() {
    let simulator = Simulator::new(Config::typical()).unwrap();
    let serve = async |host| {
        simulator
            .serve_host(host, ([127, 0, 0, 1], 0).into())
            .await
            .unwrap()
    };
    let (first, second, third) = (
        serve("pve1").await,
        serve("pve2").await,
        serve("pve3").await,
    );
    let pin = |server: &Server| Trust::pinned(server.fingerprint()).unwrap();
    let mistaken = client(vec![way(&second, &pin(&first))]).version().await;
    assert_eq!(mistaken.unwrap_err().kind(), ErrorKind::Certificate);

    let by_ca = Trust::ca(first.ca_pem()).unwrap();
    let client = client(vec![
        way(&first, &pin(&first)),
        way(&second, &pin(&second)),
        way(&third, &by_ca),
    ]);
    client.version().await.unwrap();
    simulator
        .act(Action::HostDown {
            node: "pve1".into(),
        })
        .unwrap();
    client.version().await.unwrap();
    drop(second);
    client.version().await.unwrap();
    drop(third);
    client.version().await.unwrap_err();
}
