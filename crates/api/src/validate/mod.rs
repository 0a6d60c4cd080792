//! The checks that a schema cannot make.
//!
//! Admission runs these checks, and so do the controllers, for objects that were stored without it.
//! The input may not have been bounded by a schema yet, so no check may take quadratic time.

mod cluster;
mod disks;
mod domains;
mod guest;
mod machine;
mod memory;
mod network;

use std::fmt::Display;

pub use self::{
    cluster::{cluster_spec, cluster_template_spec},
    machine::{machine_spec, machine_template_spec},
    memory::MemoryModules,
};
pub use crate::field_error::FieldError;

/// Collects the errors below one field.
struct Report<'a> {
    path: String,
    errors: &'a mut Vec<FieldError>,
}

impl Report<'_> {
    fn collect(root: &str, check: impl FnOnce(&mut Report<'_>)) -> Vec<FieldError> {
        let mut errors = Vec::new();
        check(&mut Report {
            path: root.to_owned(),
            errors: &mut errors,
        });
        errors
    }

    fn field(&mut self, name: impl Display) -> Report<'_> {
        Report {
            path: format!("{}.{name}", self.path),
            errors: self.errors,
        }
    }

    fn item(&mut self, list: &str, index: usize) -> Report<'_> {
        self.field(format_args!("{list}[{index}]"))
    }

    fn error(&mut self, message: impl Display) {
        self.errors.push(FieldError::new(&self.path, message));
    }

    /// Reports the same error at each field whose flag is true.
    fn error_at_each(&mut self, fields: &[(&str, bool)], message: impl Display) {
        for (field, _) in fields.iter().filter(|(_, is_wrong)| *is_wrong) {
            self.field(field).error(&message);
        }
    }

    /// Returns the value, or records the error at this field.
    fn parsed<T>(&mut self, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|error| self.error(error)).ok()
    }

    /// Like [`Self::parsed`], for an error whose path is relative to this field.
    fn resolved<T>(&mut self, result: Result<T, FieldError>) -> Option<T> {
        result
            .map_err(|error| self.field(error.path).error(error.message))
            .ok()
    }

    fn pool_ref(&mut self, pool: &crate::v1alpha2::PoolRef) {
        let missing = [
            ("kind", pool.kind.is_empty()),
            ("name", pool.name.is_empty()),
        ];
        self.error_at_each(&missing, "is required");
    }

    fn dns_servers(&mut self, servers: &[String]) {
        for (index, server) in servers.iter().enumerate() {
            self.item("dnsServers", index)
                .parsed(crate::net::parse_address(server));
        }
    }
}

fn is_host_name(host: &str) -> bool {
    let name = host.strip_suffix('.').unwrap_or(host);
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let is_mistyped_address = name
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b'.');
    name.split('.').all(is_label) && !is_mistyped_address
}
