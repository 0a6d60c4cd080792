//! Picks the fault, if any, for a call and for the task that it starts.

use std::collections::BTreeMap;

use crate::faults::{Fault, Rule};

pub struct Faults {
    /// The rules, each with the number of calls that it has matched and struck.
    rules: Vec<(Rule, u64, u64)>,
    /// A generator separate from the world's, so that adding a rule changes no duration.
    rng: fastrand::Rng,
    pub fired: BTreeMap<String, u64>,
    /// The call being served, whose task a rule may strike.
    pub serving: Subject,
}

/// What rules match on.
#[derive(Clone, Default)]
pub struct Subject {
    pub method: String,
    pub route: &'static str,
    pub caller: String,
    pub vmids: [Option<u32>; 2],
}

impl Faults {
    pub fn new(seed: u64) -> Self {
        let rng = fastrand::Rng::with_seed(!seed);
        Self {
            rules: Vec::new(),
            rng,
            fired: BTreeMap::new(),
            serving: Subject::default(),
        }
    }

    pub fn add(&mut self, rule: Rule) {
        self.rules.push((rule, 0, 0));
    }

    pub fn clear_rules(&mut self) {
        self.rules.clear();
    }

    pub fn rules(&self) -> Vec<Rule> {
        self.rules.iter().map(|(rule, ..)| rule.clone()).collect()
    }

    pub fn count(&mut self, name: String) {
        *self.fired.entry(name).or_default() += 1;
    }

    pub fn for_call(&mut self, subject: &Subject) -> Option<Fault> {
        let creates = subject.method == "POST"
            && (subject.route.ends_with("/clone") || subject.route.ends_with("/qemu"));
        self.pick(subject, |fault| match fault {
            Fault::VmidTaken => creates,
            other => !strikes_tasks(other),
        })
    }

    pub fn for_task(&mut self, kind: &str) -> Option<Fault> {
        self.pick(&self.serving.clone(), |fault| match fault {
            Fault::VmidTakenInTask => kind == "qmclone",
            Fault::DisksLeak => kind == "qmdestroy",
            Fault::LateCleanup | Fault::QemuExits => kind == "qmstart",
            Fault::LockTimeout => {
                !matches!(kind, "imgcopy" | "download") && !kind.starts_with("ha")
            }
            other => strikes_tasks(other),
        })
    }

    fn pick(&mut self, subject: &Subject, applies: impl Fn(&Fault) -> bool) -> Option<Fault> {
        let mut chosen = None;
        for (rule, matched, struck) in &mut self.rules {
            if !applies(&rule.fault) || !matches(rule, subject) {
                continue;
            }
            *matched += 1;
            let armed = *matched > rule.skip && rule.count.is_none_or(|count| *struck < count);
            if chosen.is_none()
                && armed
                && rule
                    .probability
                    .is_none_or(|chance| self.rng.f64() < chance)
            {
                *struck += 1;
                chosen = Some(rule.fault.clone());
            }
        }
        chosen.inspect(|fault| self.count(fault.name()))
    }
}

fn matches(rule: &Rule, subject: &Subject) -> bool {
    rule.method
        .as_ref()
        .is_none_or(|method| method.eq_ignore_ascii_case(&subject.method))
        && rule
            .route
            .as_ref()
            .is_none_or(|route| route == subject.route)
        && rule
            .caller
            .as_ref()
            .is_none_or(|caller| *caller == subject.caller)
        && (rule.vmid.is_none() || subject.vmids.contains(&rule.vmid))
}

fn strikes_tasks(fault: &Fault) -> bool {
    matches!(
        fault,
        Fault::TaskFails
            | Fault::TaskKilled
            | Fault::TaskWarns
            | Fault::TaskSlow { .. }
            | Fault::LockTimeout
            | Fault::DisksLeak
            | Fault::LateCleanup
            | Fault::QemuExits
            | Fault::VmidTakenInTask
    )
}
