//! Workers, origins, slots and senders: each subscription keeps one, and each copy of a table takes one more.

use itertools::Itertools;
use serde::Deserialize;

use crate::plan::{Finding, FindingKind, Severity, Side, Statement};

/// What a fix leaves free: PostgreSQL copies this many tables at once by default.
const SPARE: u32 = 2;

/// Over all databases.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct SubscriberPools {
    pub enabled_subscriptions: u32,
    pub max_logical_replication_workers: u32,
    pub max_sync_workers_per_subscription: u32,
    pub max_worker_processes: u32,
    /// Lasting background workers that are not a subscription's. Ours give way to those.
    pub other_workers: u32,
    pub origin_setting: String,
    pub max_origins: u32,
    /// Without those of copies.
    pub origins: u32,
}

/// Without what copies hold.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct PublisherPools {
    pub max_replication_slots: u32,
    pub slots: u32,
    pub max_wal_senders: u32,
    pub senders: u32,
}

/// `kept` is how many are in lasting use, and `is_due` whether a table waits for its copy.
fn check_pool(side: Side, kind: FindingKind, setting: &str, limit: u32, kept: u32, is_due: bool) -> Option<Finding> {
    let (severity, effect) = match () {
        () if limit < kept => (Severity::Error, "a subscription cannot run"),
        () if limit > kept => return None,
        () if is_due => (Severity::Error, "the tables that wait for their copy will never get it"),
        () => (Severity::Warning, "the next table to be copied will wait for ever"),
    };
    let wanted = kept + SPARE;
    let consequence = format!(
        "The {side} has {setting} = {limit} and a lasting need for {kept}, so {effect}: set it to {wanted} and restart."
    );
    let value = Some(format!("{setting} = {limit}"));
    let (publisher, subscriber) = if side == Side::Publisher { (value, None) } else { (None, value) };
    let finding = Finding { publisher, subscriber, ..kind.finding(severity, None, consequence) };
    Some(finding.fix_on(side, [Statement::SetNumber(setting.to_owned(), wanted)]))
}

impl SubscriberPools {
    pub fn check(&self, copy_is_due: bool) -> Vec<Finding> {
        let subscriptions = self.enabled_subscriptions;
        if subscriptions == 0 {
            return Vec::new();
        }
        let check = |kind, setting, limit, kept| check_pool(Side::Subscriber, kind, setting, limit, kept, copy_is_due);
        let (workers, processes) = (self.max_logical_replication_workers, self.max_worker_processes);
        let pools = [
            check(FindingKind::WorkerPool, "max_logical_replication_workers", workers, subscriptions),
            check(FindingKind::WorkerPool, "max_worker_processes", processes, subscriptions + self.other_workers),
            check(FindingKind::OriginPool, &self.origin_setting, self.max_origins, subscriptions.max(self.origins)),
        ];
        let mut findings = pools.into_iter().flatten().collect_vec();
        if self.max_sync_workers_per_subscription == 0 {
            let severity = if copy_is_due { Severity::Error } else { Severity::Warning };
            let setting = "max_sync_workers_per_subscription";
            let consequence = format!("With {setting} = 0 no table is ever copied: set it to {SPARE} and reload.");
            let finding = FindingKind::WorkerPool.finding(severity, None, consequence);
            findings.push(finding.fix([Statement::SetNumber(setting.to_owned(), SPARE)]));
        }
        findings
    }
}

impl PublisherPools {
    pub fn check(&self, copy_is_due: bool) -> Vec<Finding> {
        let check = |kind, setting, limit, kept| check_pool(Side::Publisher, kind, setting, limit, kept, copy_is_due);
        let slots = check(FindingKind::SlotPool, "max_replication_slots", self.max_replication_slots, self.slots);
        let senders = check(FindingKind::SenderPool, "max_wal_senders", self.max_wal_senders, self.senders);
        slots.into_iter().chain(senders).collect()
    }
}
