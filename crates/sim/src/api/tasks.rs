//! Listing, reading and stopping tasks.

use serde_json::{Value, json};

use super::Call;
use crate::{
    access::user_of,
    config::Version,
    wire::{Answer, Failure, Params, Result, data, page, sparse},
    world::{Host, TaskEntry, World, devices},
};

const DEFAULT_LIMIT: usize = 50;
const CLUSTER_ROWS_PER_HOST: usize = 25;

fn is_own(world: &World, task: &TaskEntry) -> bool {
    let (caller, owner) = (&world.cause.caller, &task.record.origin.caller);
    caller == owner || caller == user_of(owner)
}

fn row(world: &World, task: &TaskEntry, split_token: bool) -> Value {
    let record = &task.record;
    let owner = record.origin.caller.as_str();
    let split = owner.split_once('!').filter(|_| split_token);
    sparse(json!({
        "upid": record.upid,
        "node": record.node,
        "pid": task.pid,
        "pstart": u64::try_from(task.pstart).ok(),
        "starttime": world.unix(record.origin.at),
        "type": record.kind,
        "id": record.id,
        "user": split.map_or(owner, |(user, _)| user),
        "tokenid": split.map(|(_, token)| token),
        "status": record.end.as_ref().map_or("RUNNING", |end| &end.status),
        "endtime": record.end.as_ref().map(|end| world.unix(end.at)),
    }))
}

/// Running tasks and then finished ones, each latest first.
fn tasks_of<'a>(world: &'a World, host: &'a Host) -> impl Iterator<Item = &'a TaskEntry> {
    host.running_tasks
        .iter()
        .rev()
        .chain(&host.finished_tasks)
        .map(|&index| &world.tasks[index])
}

fn passes(world: &World, task: &TaskEntry, params: &Params) -> bool {
    let record = &task.record;
    let start = world.unix(record.origin.at);
    let outcome = record.end.as_ref().map(|end| match end.status.as_str() {
        "OK" => "ok",
        "unexpected status" => "unknown",
        status if status.starts_with("WARNINGS: ") => "warning",
        _ => "error",
    });
    let source = params.get("source").unwrap_or("archive");
    (source == "all" || (source == "archive") == outcome.is_some())
        && params
            .get("typefilter")
            .is_none_or(|kind| kind == record.kind)
        && params.get("vmid").is_none_or(|vmid| vmid == record.id)
        && params.get("userfilter").is_none_or(|part| {
            record
                .origin
                .caller
                .to_lowercase()
                .contains(&part.to_lowercase())
        })
        && params
            .number("since")
            .is_none_or(|since: u64| start >= since)
        && params
            .number("until")
            .is_none_or(|until: u64| start <= until)
        && params
            .get("statusfilter")
            .is_none_or(|wanted| devices::list(wanted).any(|one| Some(one) == outcome))
        && !(params.flag("errors") && outcome == Some("ok"))
}

pub fn list(world: &mut World, call: &mut Call) -> Result<Answer> {
    let params = &call.params;
    let auditor = world.may(&format!("/nodes/{}", call.node()), &["Sys.Audit"]);
    let tasks = tasks_of(world, world.host(call.node())?);
    let tasks: Vec<_> = tasks
        .filter(|task| (auditor || is_own(world, task)) && passes(world, task, params))
        .collect();
    let shown = tasks.iter().skip(params.number("start").unwrap_or(0));
    let shown = shown.take(params.number("limit").unwrap_or(DEFAULT_LIMIT));
    page(
        shown
            .map(|task| row(world, task, task.record.end.is_some()))
            .collect::<Vec<_>>(),
        tasks.len(),
    )
}

pub fn cluster_list(world: &mut World, _: &mut Call) -> Result<Answer> {
    let auditor = world.may("/", &["Sys.Audit"]);
    let mut rows = Vec::new();
    for host in &world.hosts {
        let recent =
            tasks_of(world, host).take(host.running_tasks.len().max(CLUSTER_ROWS_PER_HOST));
        // The owner is compared without its token name, so a token never matches.
        for task in recent
            .filter(|task| auditor || user_of(&task.record.origin.caller) == world.cause.caller)
        {
            let mut row = row(world, task, true);
            row["status"] = task
                .record
                .end
                .as_ref()
                .map(|end| end.status.as_str())
                .into();
            rows.push(sparse(row));
        }
    }
    data(rows)
}

fn find<'a>(world: &'a World, call: &Call, privilege: &str) -> Result<&'a TaskEntry> {
    let upid = call.params.text("upid");
    if !upid.starts_with("UPID:") || upid.split(':').count() != 9 {
        return Err(Failure::parameter("upid", "unable to parse worker upid"));
    }
    let task = world
        .task(upid)
        .filter(|task| task.record.node == call.node());
    let task = task.ok_or_else(|| Failure::parameter("upid", "no such task"))?;
    if !is_own(world, task) {
        world.require(&format!("/nodes/{}", call.node()), &[privilege])?;
    }
    Ok(task)
}

pub fn status(world: &mut World, call: &mut Call) -> Result<Answer> {
    let task = find(world, call, "Sys.Audit")?;
    let end = task.record.end.as_ref();
    let mut row = row(world, task, true);
    row["status"] = if end.is_some() { "stopped" } else { "running" }.into();
    row["exitstatus"] = end.map(|end| end.status.as_str()).into();
    row["endtime"] = Value::Null;
    data(sparse(row))
}

pub fn log(world: &mut World, call: &mut Call) -> Result<Answer> {
    let upid = call.params.text("upid");
    if world
        .task(upid)
        .is_some_and(|task| task.record.node != call.node())
    {
        let line = json!({ "n": 1, "t": "unable to open file - No such file or directory" });
        return match world.version {
            Version::V8 => page(line, 1),
            Version::V9 => page([line], 1),
        };
    }
    let log = &find(world, call, "Sys.Audit")?.log;
    let lines = log
        .iter()
        .map(String::as_str)
        .chain(log.is_empty().then_some("no content"));
    let limit =
        Some(call.params.number("limit").unwrap_or(DEFAULT_LIMIT)).filter(|limit| *limit > 0);
    let lines = lines
        .zip(1_u32..)
        .skip(call.params.number("start").unwrap_or(0))
        .take(limit.unwrap_or(usize::MAX));
    page(
        lines
            .map(|(text, number)| json!({ "n": number, "t": text }))
            .collect::<Vec<_>>(),
        log.len().max(1),
    )
}

pub fn stop(world: &mut World, call: &mut Call) -> Result<Answer> {
    world.interrupt(find(world, call, "Sys.Modify")?.worker);
    data(())
}
