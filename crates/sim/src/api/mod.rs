//! The Proxmox API: the path of a call from its arrival, through a host's workers, to its reply.

mod access;
mod acl;
mod agent;
mod clone;
mod cluster;
mod config;
mod connection;
mod cpu;
mod create;
mod destroy;
mod download;
mod formats;
mod ha;
mod ha_confinements;
mod migrate;
mod nodes;
mod params;
mod pci;
mod pools;
mod power;
mod qemu;
mod rights;
mod routes;
mod schema;
mod storage;
mod tags;
mod tasks;
mod upload;
mod users;

use std::{
    ops::RangeInclusive,
    time::{Duration, UNIX_EPOCH},
};

use bytes::Bytes;
use connection::Connection;
use http::{Request, Response, header};
pub use routes::exists as route_exists;
use routes::{Need, Route};
pub use schema::Schema;
use tokio::sync::oneshot;

use crate::{
    access::Credentials,
    config::Version,
    faults::Fault,
    wire::{self, Answer, Failure, Params, Result, die},
    world::{Power, Subject, World},
};

pub const VMIDS: RangeInclusive<u32> = 100..=999_999_999;
/// Stands in for the digest of a file that no call here compares.
const DIGEST: &str = "0000000000000000000000000000000000000000";
const PROXY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Call {
    /// The host at which the call arrived.
    entry: usize,
    subject: Subject,
    route: Result<&'static Route>,
    credentials: Credentials,
    params: Params,
    file: Option<Bytes>,
    /// The reply channel. A handler that replies later takes it, and its return value is ignored.
    responder: Option<Responder>,
}

pub struct Responder {
    connection: Connection,
    fault: Option<Fault>,
    /// The host whose worker is occupied until the answer.
    host: Option<usize>,
    queued: Duration,
    /// How long the answer takes after the worker is free.
    delay: Duration,
}

impl Call {
    fn node(&self) -> &str {
        self.params.text("node")
    }

    fn vmid(&self) -> u32 {
        self.params.number("vmid").unwrap_or_default()
    }
}

pub fn receive(
    world: &mut World,
    entry: usize,
    request: &Request<Bytes>,
) -> oneshot::Receiver<Response<Bytes>> {
    let mut call = parse(world, entry, request);
    let Subject {
        caller,
        method,
        route,
        ..
    } = call.subject.clone();
    *world.calls.entry((caller, method, route)).or_default() += 1;

    let (sender, receiver) = oneshot::channel();
    let fault = world.faults.for_call(&call.subject);
    let responder = Responder {
        connection: Connection::new(sender),
        fault: fault.clone(),
        host: None,
        queued: world.now,
        delay: Duration::ZERO,
    };
    match fault {
        Some(
            Fault::FailBefore { .. }
            | Fault::Hang {
                takes_effect: false,
                ..
            }
            | Fault::Drop {
                takes_effect: false,
            },
        ) => {
            world.after(world.timing.call, |world| {
                world.respond(responder, wire::data(()));
            });
        }
        Some(Fault::Delay { duration }) => {
            call.responder = Some(responder);
            world.after(duration, |world| enqueue(world, call));
        }
        _ => {
            call.responder = Some(responder);
            enqueue(world, call);
        }
    }
    receiver
}

fn parse(world: &mut World, entry: usize, request: &Request<Bytes>) -> Call {
    let method = request.method().as_str();
    let path = request.uri().path();
    let path = path.strip_prefix("/api2/json").map(wire::unescape);
    let found = path.as_deref().and_then(|path| routes::find(method, path));
    let found = found.filter(|(route, _)| {
        world.version == Version::V9 || !route.path.starts_with("/cluster/ha/rules")
    });
    let name = found.as_ref().map_or("unknown", |(route, _)| route.path);
    let (mut params, mut file) = (Params::default(), None);
    let route = wire::decode(request).and_then(|decoded| {
        (params, file) = decoded;
        let Some((route, placeholders)) = found else {
            let path = path.as_deref().unwrap_or(request.uri().path());
            if world.schema.is_some() {
                world
                    .violations
                    .insert(format!("{method} {path}: the simulator has no such route"));
            }
            return Err(Failure::new(
                501,
                format!("Method '{method} {path}' not implemented"),
            ));
        };
        for (name, value) in placeholders {
            if params.get(name).is_some_and(|other| other != value) {
                let problem =
                    "duplicate parameter (already defined in URI) with conflicting values!";
                return Err(Failure::parameter(name, problem));
            }
            params.set(name, value);
        }
        if let Some(schema) = &world.schema {
            world
                .violations
                .extend(schema.check(method, route.path, &params));
        }
        if params.get("node") == Some("localhost") {
            params.set("node", &world.hosts[entry].spec.name);
        }
        Ok(route)
    });
    let credentials = Credentials::of(request);
    let subject = Subject {
        method: method.into(),
        route: name,
        caller: credentials.claimed().into(),
        vmids: [params.number("vmid"), params.number("newid")],
    };
    Call {
        entry,
        subject,
        route,
        credentials,
        params,
        file,
        responder: None,
    }
}

/// The host that a call is forwarded to, if it names one. Uploads are not forwarded.
fn destination(call: &Call) -> Option<&str> {
    let route = call.subject.route;
    (route.starts_with("/nodes/{node}") && !route.ends_with("/upload")).then(|| call.node())
}

fn enqueue(world: &mut World, mut call: Call) {
    let named = destination(&call).and_then(|node| world.host_index(node).ok());
    let host = named
        .filter(|&host| world.on_host(call.entry, |world| world.reaches(&world.hosts[host])))
        .unwrap_or(call.entry);
    if let Some(responder) = &mut call.responder {
        (responder.host, responder.queued) = (Some(host), world.now);
        // The timer for idle connections keeps running while an upload waits for its answer.
        if call.file.is_some() {
            responder
                .connection
                .expire(world, world.timing.idle, wire::dropped());
        }
    }
    world.hosts[host].waiting_calls.push_back(call);
    dispatch(world, host);
}

fn dispatch(world: &mut World, index: usize) {
    let host = &mut world.hosts[index];
    if host.busy_workers < world.timing.workers
        && let Some(call) = host.waiting_calls.pop_front()
    {
        host.busy_workers += 1;
        world.after(world.timing.call, |world| serve(world, call));
    }
}

fn serve(world: &mut World, mut call: Call) {
    let Some(responder) = &mut call.responder else {
        return;
    };
    if world.now.saturating_sub(responder.queued) > PROXY_TIMEOUT {
        responder
            .fault
            .get_or_insert(Fault::FailAfter { status: 596 });
    }
    match responder.fault.clone() {
        // An action that does not apply is not counted, so a test can detect that.
        Some(Fault::Before { action }) => drop(world.act(action)),
        Some(Fault::VmidTaken) => {
            let [vmid, newid] = call.subject.vmids;
            world.take_vmid(newid.or(vmid).unwrap_or_default(), call.params.get("name"));
        }
        _ => {}
    }
    let result = if world.hosts[call.entry].answers() {
        world.blame(
            &call.subject.caller,
            format!("{} {}", call.subject.method, call.subject.route),
        );
        world.faults.serving = call.subject.clone();
        world.on_host(call.entry, |world| execute(world, &mut call))
    } else {
        responder.fault = Some(Fault::Drop {
            takes_effect: false,
        });
        wire::data(())
    };
    if let Some(responder) = call.responder {
        world.respond(responder, result);
    }
}

fn execute(world: &mut World, call: &mut Call) -> Result<Answer> {
    if !matches!(
        call.route,
        Ok(Route {
            need: Need::Nothing,
            ..
        })
    ) {
        world
            .access
            .authenticate(&call.credentials, world.unix(world.now))?;
    }
    if call.file.is_some() {
        // Privileges are checked before the file is read, so a refusal leaves no temporary file.
        rights::check(world, &call.route.clone()?.need, &call.params)
            .map_err(Failure::without_body)?;
    }
    let is_connected = call
        .responder
        .as_ref()
        .is_some_and(|it| it.connection.is_open());
    if call.file.is_some() && !is_connected {
        die!("temporary file '/var/tmp/pveupload-0f' does not exist");
    }
    let result = run_handler(world, call);
    if let (Err(_), Some(file)) = (&result, &call.file) {
        let receiver = world.hosts[call.entry].spec.name.clone();
        upload::keep_refused(world, receiver, &call.params, file);
    }
    result
}

fn run_handler(world: &mut World, call: &mut Call) -> Result<Answer> {
    let route = call.route.clone()?;
    rights::check(world, &route.need, &call.params)?;
    if let Some(node) = destination(call) {
        let Ok(host) = world.host(node) else {
            die!(
                "hostname lookup '{node}' failed - failed to get address info for: {node}: Name or service not known"
            );
        };
        if !world.reaches(host) {
            if let Some(responder) = &mut call.responder {
                responder.delay = world.timing.connect;
            }
            return Err(match host.power {
                Power::Down => injected(595),
                _ => Failure::bare(595, "Connection timed out"),
            });
        }
    }
    params::validate(world.version, route, &call.params)?;
    (route.handler)(world, call)
}

/// Blocks the call's worker for `delay`, and then answers. The proxy does not wait beyond its
/// timeout, but the worker stays blocked.
fn answer_after(
    world: &mut World,
    call: &mut Call,
    delay: Duration,
    answer: impl FnOnce(&mut World, &Params) -> Result<Answer> + Send + 'static,
) -> Result<Answer> {
    let Some(responder) = call.responder.take_if(|_| !delay.is_zero()) else {
        return answer(world, &call.params);
    };
    let timeout = (responder.queued + PROXY_TIMEOUT).saturating_sub(world.now);
    if delay >= timeout {
        responder
            .connection
            .expire(world, timeout, injected(596).response());
    }
    let (params, subject) = (call.params.clone(), call.subject.clone());
    let host = responder.host.unwrap_or(call.entry);
    world.after(delay, move |world| {
        world.faults.serving = subject;
        let result = if world.hosts[host].answers() {
            world.on_host(host, |world| answer(world, &params))
        } else {
            Err(injected(596))
        };
        world.respond(responder, result);
    });
    wire::data(())
}

fn injected(status: u16) -> Failure {
    match status {
        595 => Failure::bare(status, "No route to host"),
        596 => Failure::bare(status, "Connection timed out"),
        597 => Failure::bare(status, "Broken pipe"),
        598 | 599 => Failure::bare(status, "Connection reset by peer"),
        401 => Failure::bare(status, "Authentication failed!"),
        403 => Failure::new(status, "Permission check failed"),
        _ => Failure::new(status, "Input/output error"),
    }
}

impl World {
    /// Frees the call's worker, and sends its answer, or the reply that a fault substitutes.
    pub fn respond(&mut self, responder: Responder, result: Result<Answer>) {
        let Responder {
            connection,
            fault,
            host,
            mut delay,
            ..
        } = responder;
        if let Some(host) = host {
            self.hosts[host].busy_workers -= 1;
            dispatch(self, host);
        }
        let sender = connection.take();
        let send = move |response| drop(sender.map(|sender| sender.send(response)));
        let result = match fault {
            Some(Fault::Drop { .. }) => return send(wire::dropped()),
            Some(Fault::FailBefore { status } | Fault::FailAfter { status }) => {
                Err(injected(status))
            }
            Some(Fault::Garble { body }) => Ok(Answer(body)),
            Some(Fault::Hang { duration, .. }) => {
                delay = duration;
                Err(injected(596))
            }
            Some(Fault::After { action }) => {
                self.act(action).ok();
                result
            }
            _ => result,
        };
        let mut response = result.map_or_else(
            |failure| failure.response(),
            |body| wire::json_response(body.0),
        );
        if response.status() == 401 {
            delay = self.timing.penalty;
        }
        self.after(delay, move |world| {
            let now = UNIX_EPOCH + Duration::from_secs(world.unix(world.now));
            if let Ok(date) = httpdate::fmt_http_date(now).try_into() {
                response.headers_mut().insert(header::DATE, date);
            }
            send(response);
        });
    }
}
