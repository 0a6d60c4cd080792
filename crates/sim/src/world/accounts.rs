//! Changes to users, tokens, roles and ACL entries, as the journal sees them.

use super::World;
use crate::{
    access::Entry,
    config::Acl,
    state::{Effect, Target},
    wire::Result,
};

impl World {
    pub fn note_access(&mut self, entry: &Entry, effect: Effect) {
        if effect == Effect::Created {
            self.access.set_maker(entry.clone(), self.origin());
        }
        let target = Target::Access {
            name: format!("{} {entry}", entry.kind()),
            creator: self.access.maker(entry).caller,
        };
        self.note(target, effect, "");
    }

    pub fn grant(&mut self, acl: Acl) -> Result<()> {
        let (entry, before) = (Entry::of(&acl), self.access.acls.clone());
        self.access.grant(acl)?;
        if self.access.acls.len() > before.len() {
            self.note_access(&entry, Effect::Created);
        } else if self.access.acls != before {
            self.note_access(&entry, Effect::Changed);
        }
        Ok(())
    }

    pub fn revoke(&mut self, is_meant: impl Fn(&Acl) -> bool) {
        let gone: Vec<_> = self
            .access
            .acls
            .extract_if(.., |acl| is_meant(acl))
            .collect();
        for acl in gone {
            self.note_access(&Entry::of(&acl), Effect::Removed);
        }
    }

    /// Removes a user or token, with its ACL entries.
    pub fn remove_account(&mut self, id: &str) {
        self.revoke(|acl| acl.who == id);
        self.access.accounts.remove(id);
        self.note_access(&Entry::account(id), Effect::Removed);
    }
}
