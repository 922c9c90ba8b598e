//! Replication slots.

use serde::Deserialize;

use crate::plan::{Finding, FindingKind, Severity, Side, Statement};

#[derive(Debug, Clone, Default, Deserialize)]
pub struct Slot {
    pub name: String,
    /// `None` for a physical slot.
    pub plugin: Option<String>,
    /// Nobody reads it, and somebody should: it is not a standby's copy or that of a table's first copy.
    pub abandoned: bool,
    pub lost: bool,
    /// The next checkpoint will remove WAL that it needs.
    pub unreserved: bool,
    /// It holds more WAL than `max_wal_size`.
    pub overgrown: bool,
    /// For people.
    pub retained: String,
}

impl Slot {
    pub fn check(&self) -> Vec<Finding> {
        let Self { name, retained, .. } = self;
        let say = |severity, kind: FindingKind, text: &str| Finding {
            publisher: Some(name.clone()),
            ..kind.finding(severity, None, format!("Replication slot \"{name}\" {text}."))
        };
        if self.lost {
            let finding =
                say(Severity::Error, FindingKind::SlotLost, "is invalid, so its reader has to start again from a copy");
            return vec![finding.fix_on(Side::Publisher, [Statement::DropSlot(name.clone())])];
        }
        let mut findings = Vec::new();
        if self.unreserved {
            let text =
                format!("needs {retained} of WAL, which is over max_slot_wal_keep_size, and is about to be lost");
            findings.push(say(Severity::Error, FindingKind::SlotRetainsWal, &text));
        } else if self.overgrown {
            let text = format!("holds back {retained} of WAL, which is more than max_wal_size and can fill the disk");
            findings.push(say(Severity::Warning, FindingKind::SlotRetainsWal, &text));
        }
        if self.abandoned {
            let text = format!("has no reader, and holds back {retained} of WAL, and more until it is read or dropped");
            findings.push(say(Severity::Warning, FindingKind::SlotInactive, &text));
        }
        findings
    }
}

/// A subscription's own slot, among its publisher's.
pub fn check_own(name: &str, slots: &[Slot]) -> Vec<Finding> {
    let Some(slot) = slots.iter().find(|slot| slot.name == name) else {
        let consequence = format!("The publisher has no replication slot \"{name}\", so the subscription cannot run.");
        return vec![FindingKind::SlotLost.error(None, consequence).sides("nothing", name)];
    };
    // The subscription's state says why it is not read. With the slot dropped, it could not be dropped itself.
    Slot { abandoned: false, ..slot.clone() }.check().into_iter().map(|it| Finding { fix: None, ..it }).collect()
}
