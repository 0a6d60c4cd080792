//! Flags and values as Go programs read them.

use std::{ffi::OsString, time::Duration};

use clap::{Arg, ArgAction, Command};

/// A year. A longer duration is an error, and could overflow a deadline.
const MAX_DURATION: Duration = Duration::from_hours(365 * 24);

/// Rewrites `-name` and `--some_name` to the spelling that `command` knows.
pub fn respell(argument: OsString, command: &Command) -> OsString {
    let Some(flag) = argument.to_str().and_then(|text| text.strip_prefix('-')) else {
        return argument;
    };
    let flag = flag.strip_prefix('-').unwrap_or(flag);
    let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
    let name = name.replace('_', "-");
    let is_known = ["help", "version"].contains(&name.as_str())
        || command.get_arguments().any(|known| {
            let aliases = known.get_all_aliases().unwrap_or_default();
            known.get_long() == Some(&name) || aliases.contains(&name.as_str())
        });
    if is_known {
        format!("--{name}{value}").into()
    } else {
        argument
    }
}

/// Lets a switch be written as `--name`, `--name=true` or `--name=false`.
pub fn switch(flag: Arg) -> Arg {
    flag.action(ArgAction::Set)
        .value_name("BOOL")
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .value_parser(boolean)
}

pub fn boolean(text: &str) -> Result<bool, &'static str> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("expected true or false"),
    }
}

/// Reads `1h30m`, `1.5s`, `250ms` or `0`. kube's parser also accepts `1s0` and an empty value.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    const EXPECTED: &str = "expected a duration with units, such as 15s, 1.5m or 1h30m";
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    let mut total = Duration::ZERO;
    if rest == "0" {
        return Ok(total);
    }
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or(EXPECTED)?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let seconds = match unit {
            "ns" => 1e-9,
            "us" | "µs" | "μs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => return Err(EXPECTED),
        };
        let part =
            Duration::try_from_secs_f64(number.parse::<f64>().map_err(|_| EXPECTED)? * seconds);
        total = total.saturating_add(part.unwrap_or(Duration::MAX));
        rest = tail;
        if rest.is_empty() {
            return if total > MAX_DURATION {
                Err("must be at most a year (8760h)")
            } else {
                Ok(total)
            };
        }
    }
}

/// Reads a duration that must be longer than 0.
pub fn period(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?)
        .filter(|period| !period.is_zero())
        .ok_or("must be longer than 0")
}

/// Checks `Name=true`. An empty value is what an unset template variable leaves.
pub fn feature_gate(text: &str) -> Result<String, &'static str> {
    let pair = text.split_once('=');
    match pair.map(|(name, value)| (name.trim(), value.trim())) {
        None if text.trim().is_empty() => Ok(String::new()),
        Some((name, value)) if !name.is_empty() && (value.is_empty() || boolean(value).is_ok()) => {
            Ok(name.to_owned())
        }
        _ => Err("expected Name=true or Name=false"),
    }
}
