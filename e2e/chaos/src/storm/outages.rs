//! Faults of the site as a whole, which pass after a while.

use std::time::Duration;

use capve_sim::{config::IMAGE_STORAGE, faults::Action};

use super::{Happening, Storm};
use crate::world::{HOME_TOKEN, HOSTS, SITE_PRIVILEGES, VM_PRIVILEGES};

pub(super) const FAULTS: &[Happening] = &[
    |storm| host(storm, |node| Action::HostDown { node }),
    |storm| host(storm, |node| Action::HostUnreachable { node }),
    |storm| {
        let (node, duration) = (
            storm.pick(&HOSTS)?.to_owned(),
            storm.up_to(Duration::from_mins(1)),
        );
        storm.world.act(Action::HostReboot { node, duration }).ok()
    },
    |storm| storm.for_a_while(Action::Quorum { on: false }, Action::Quorum { on: true }),
    |storm| {
        storm.for_a_while(
            Action::StaleRows { on: true },
            Action::StaleRows { on: false },
        )
    },
    |storm| {
        let storage = storm.pick(&[IMAGE_STORAGE, "isos", "local"])?;
        let fill = |on| Action::FillStorage {
            storage: storage.to_owned(),
            on,
        };
        storm.for_a_while(fill(true), fill(false))
    },
    |storm| {
        let node = storm.pick(&HOSTS)?;
        let mark = |on| Action::Maintenance {
            node: node.to_owned(),
            on,
        };
        storm.for_a_while(mark(true), mark(false))
    },
    |storm| token(storm, |who| Action::Revoke { who }),
    |storm| token(storm, |who| Action::Expire { who }),
    |storm| {
        let privilege =
            storm.pick(&[&VM_PRIVILEGES[..], &SITE_PRIVILEGES, &["VM.Audit"; 4]].concat())?;
        token(storm, |who| Action::Restrict {
            who,
            privileges: vec![privilege.to_owned()],
        })
    },
];

fn host(storm: &mut Storm, fault: fn(String) -> Action) -> Option<()> {
    let node = storm.pick(&HOSTS)?.to_owned();
    storm.for_a_while(fault(node.clone()), Action::HostUp { node })
}

fn token(storm: &mut Storm, fault: impl FnOnce(String) -> Action) -> Option<()> {
    storm.for_a_while(
        fault(HOME_TOKEN.to_owned()),
        Action::Restore {
            who: HOME_TOKEN.to_owned(),
        },
    )
}
