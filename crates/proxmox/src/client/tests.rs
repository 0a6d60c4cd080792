use std::num::NonZeroUsize;

use futures::future::join_all;
use tokio::time::sleep;

use super::*;
use crate::{
    TransportError::{MaybeSent, NotSent},
    testing::{Outcome, SECRET, Script, UPID, VM, data, failure, node, scripted, token},
};

const SECOND: Duration = Duration::from_secs(1);

fn next_id() -> http::Response<bytes::Bytes> {
    data(r#""100""#)
}

fn ticket(name: &str) -> http::Response<bytes::Bytes> {
    data(&format!(
        r#"{{"ticket":"PVE:{name}","CSRFPreventionToken":"csrf-{name}"}}"#
    ))
}

fn refused() -> http::Response<bytes::Bytes> {
    failure(401, "authentication failure", "")
}

fn with_password(outcomes: impl IntoIterator<Item = Outcome>) -> (Client, Arc<Script>) {
    let script = Script::new(SECOND, outcomes);
    let credentials = Credentials::password("capve@pve", "p&ss;w=rd \n").unwrap();
    (
        Client::new(script.clone(), credentials, Options::default()),
        script,
    )
}

fn limited(script: &Arc<Script>, max_in_flight: usize) -> Client {
    let options = Options {
        max_in_flight: NonZeroUsize::new(max_in_flight).unwrap(),
        ..Options::default()
    };
    Client::new(script.clone(), token(), options)
}

#[tokio::test(start_paused = true)]
async fn a_read_is_tried_three_times_at_most() {
    let blips = || {
        [
            Err(NotSent("refused".into())),
            Ok(failure(596, "Broken pipe", "")),
        ]
    };
    let started = Instant::now();
    let (client, _) = scripted(blips().into_iter().chain([Ok(next_id())]));
    assert_eq!(client.next_id().await, Ok(VM));
    assert_eq!(started.elapsed(), Duration::from_millis(500));

    let (client, script) = scripted(blips().into_iter().chain(blips()));
    assert_eq!(
        client.next_id().await.unwrap_err().kind(),
        ErrorKind::Unreachable
    );
    assert_eq!(script.count(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_read_that_failed_slowly_or_for_a_reason_is_not_retried() {
    for (latency, status) in [
        (30 * SECOND, 596),
        (SECOND, 595),
        (SECOND, 500),
        (SECOND, 401),
    ] {
        let script = Script::new(latency, [Ok(failure(status, "no", "")), Ok(next_id())]);
        assert!(limited(&script, 1).next_id().await.is_err(), "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_is_never_retried_and_says_whether_it_may_have_run() {
    let cases = [
        (Err(NotSent("refused".into())), false),
        (Err(MaybeSent("reset".into())), true),
        (Ok(failure(595, "No route to host", "")), false),
        (Ok(failure(599, "Broken pipe", "")), true),
        (Ok(data("null")), true),
        (Ok(data(r#""UPID:cut""#)), true),
    ];
    for (outcome, may_have_run) in cases {
        let (client, script) = scripted([outcome, Ok(data(&format!("{UPID:?}")))]);
        let error = client.start_vm(&node(), VM).await.unwrap_err();
        assert_eq!(
            (script.count(), error.may_have_run()),
            (1, may_have_run),
            "{error}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn agent_calls_get_one_short_try() {
    let (client, script) = scripted([Err(MaybeSent("reset".into()))]);
    client.agent_read_file(&node(), VM, "/x").await.unwrap_err();
    assert_eq!(script.count(), 1);

    let started = Instant::now();
    let error = client.agent_interfaces(&node(), VM).await.unwrap_err();
    assert_eq!(
        (error.kind(), started.elapsed()),
        (ErrorKind::Timeout, 5 * SECOND)
    );
}

#[tokio::test(start_paused = true)]
async fn requests_beyond_the_limit_wait_their_turn() {
    let script = Script::new(SECOND, (0..5).map(|_| Ok(next_id())));
    let (client, started) = (limited(&script, 2), Instant::now());
    join_all((0..5).map(|_| client.next_id())).await;
    let requests = script.requests.lock();
    let sent: Vec<_> = requests
        .iter()
        .map(|(at, _)| (*at - started).as_secs())
        .collect();
    assert_eq!(sent, [0, 0, 1, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waited_out_its_deadline_is_never_sent() {
    let script = Script::new(SECOND, []);
    let (client, node, started) = (limited(&script, 1), node(), Instant::now());
    let outcomes = join_all((0..2).map(|_| client.start_vm(&node, VM))).await;
    let errors = outcomes.into_iter().map(Result::unwrap_err);
    let verdicts: Vec<_> = errors.map(|e| (e.kind(), e.may_have_run())).collect();
    assert_eq!(
        verdicts,
        [(ErrorKind::Timeout, true), (ErrorKind::Timeout, false)]
    );
    assert_eq!((script.count(), started.elapsed()), (1, 35 * SECOND));
}

#[tokio::test(start_paused = true)]
async fn the_observer_gets_each_request_by_route() {
    let reports = Arc::new(Mutex::new(Vec::new()));
    let heard = reports.clone();
    let observer = move |r: &CallReport| heard.lock().push((r.route, r.duration, r.error));
    let options = Options {
        observer: Some(Arc::new(observer)),
        ..Options::default()
    };
    let script = Script::new(SECOND, [Err(NotSent("refused".into())), Ok(data("[]"))]);
    Client::new(script, token(), options)
        .bridges(&node())
        .await
        .unwrap();
    let route = "/nodes/{node}/network";
    let expected = [
        (route, SECOND, Some(ErrorKind::Unreachable)),
        (route, SECOND, None),
    ];
    assert_eq!(*reports.lock(), expected);
}

#[tokio::test(start_paused = true)]
async fn the_servers_clock_runs_on_from_its_latest_reply() {
    let mut reply = failure(500, "no", "");
    let date = "Tue, 14 Nov 2023 22:13:20 GMT".parse().unwrap();
    reply.headers_mut().insert("date", date);
    let (client, _) = scripted([Ok(reply)]);
    assert_eq!(client.server_time(), None);
    client.version().await.unwrap_err();
    sleep(90 * SECOND).await;
    assert_eq!(client.server_time(), Some(1_700_000_090));
}

#[tokio::test(start_paused = true)]
async fn concurrent_calls_share_one_login_until_it_is_an_hour_old() {
    let replies = [ticket("a"), next_id(), next_id(), ticket("b"), next_id()];
    let (client, script) = with_password(replies.map(Ok));
    assert_eq!(
        join_all([client.next_id(), client.next_id()]).await,
        [Ok(VM), Ok(VM)]
    );
    sleep(Duration::from_hours(1)).await;
    client.next_id().await.unwrap();

    let login = "username=capve%40pve&password=p%26ss%3Bw%3Drd%20";
    assert_eq!(script.request(0).body(), login);
    assert_eq!(script.request(2).headers()["cookie"], "PVEAuthCookie=PVE:a");
    assert_eq!(script.request(4).headers()["CSRFPreventionToken"], "csrf-b");
}

#[tokio::test(start_paused = true)]
async fn a_refused_ticket_is_replaced_once() {
    let replies = [ticket("a"), refused(), ticket("b"), refused(), ticket("c")];
    let (client, script) = with_password(replies.map(Ok));
    let error = client.start_vm(&node(), VM).await.unwrap_err();
    assert_eq!((error.kind(), script.count()), (ErrorKind::Unauthorized, 4));
    assert_eq!(script.request(3).headers()["cookie"], "PVEAuthCookie=PVE:b");
}

#[tokio::test(start_paused = true)]
async fn waiting_calls_share_a_failed_login_and_later_ones_try_again() {
    let (client, script) = with_password([refused(), ticket("a"), next_id()].map(Ok));
    let outcomes = join_all((0..10).map(|_| client.next_id())).await;
    assert!(outcomes.iter().all(Result::is_err));
    assert_eq!(script.count(), 1);
    assert_eq!(client.next_id().await, Ok(VM));
}

#[tokio::test(start_paused = true)]
async fn a_change_whose_login_was_lost_has_not_run() {
    let (client, _) = with_password([Err(MaybeSent("reset".into()))]);
    assert!(
        !client
            .start_vm(&node(), VM)
            .await
            .unwrap_err()
            .may_have_run()
    );
}

#[tokio::test(start_paused = true)]
async fn a_second_factor_is_refused_with_advice() {
    let (client, _) = with_password([Ok(data(r#"{"ticket":"half","NeedTFA":1}"#))]);
    let error = client.version().await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "capve@pve needs a second factor; use an API token"
    );
}

#[tokio::test(start_paused = true)]
async fn the_secret_is_sent_but_never_shown() {
    let echo = format!(r#"{{"message":"bad {SECRET}","errors":{{"a":"{SECRET}"}}}}"#);
    let (client, script) =
        scripted([failure(400, "", &echo), data(&format!("{SECRET:?}"))].map(Ok));
    let errors = [client.version().await, client.version().await].map(Result::unwrap_err);
    let request = script.request(0);
    let header = format!("PVEAPIToken=capve@pve!ci={SECRET}");
    assert_eq!(request.headers()["authorization"], header);

    let swapped = Credentials::token(SECRET, "capve@pve!ci").unwrap_err();
    let joined = Credentials::token(&header, "x").unwrap_err();
    let shown = format!(
        "{errors:?} {request:?} {client:?} {:?} {swapped} {joined}",
        token()
    );
    assert!(!shown.contains(SECRET), "{shown}");
}

#[test]
fn credentials_are_taken_as_people_store_them() {
    let stored = Credentials::token(" capve@pve!ci\n", &format!("{SECRET}\r\n"));
    assert_eq!(stored, Ok(token()));
    assert_ne!(Credentials::token("capve@pve!ci", "other"), Ok(token()));
    assert!(Credentials::token("jo@example.com@oidc!ci", SECRET).is_ok());
    for (id, secret) in [
        ("capve@pve", "s"),
        ("capve!ci", "s"),
        ("a@b!c", ""),
        ("a@b!c", "s\ns"),
    ] {
        assert!(Credentials::token(id, secret).is_err(), "{id} {secret}");
    }
    for (user, password) in [("root", "p"), ("root@pam!ci", "p"), ("root@pam", "\n")] {
        assert!(Credentials::password(user, password).is_err(), "{user}");
    }
}
