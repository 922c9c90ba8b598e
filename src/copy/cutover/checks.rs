//! The checks of `cutover`. None changes anything.

use std::time::{Duration, Instant};

use itertools::Itertools;
use partrep_core::copy::RepairRequest;
use partrep_core::follow::{CutoverRow, Hints, Problem};
use partrep_core::model::Oid;
use partrep_core::plan::{Action, Finding, Severity, Task};

use crate::catalog::{Local, Publisher, Subscription, apply_monitor, trees, values};
use crate::copy::fill;
use crate::follow::membership;
use crate::follow::reconcile::Reconciler;
use crate::pg::process;
use crate::state::{Following, Gap, doubts, store};

/// Writes count as stopped once none has come for this long.
const QUIET_TIME: Duration = Duration::from_millis(250);

/// Watches for writes, from its start to its end.
pub struct Writes<'a> {
    subscription: &'a Subscription,
    publisher: &'a Publisher,
    since: Instant,
    /// Where the last transaction that apply has committed ends. `None` if apply is behind.
    applied: Option<u64>,
}

impl<'a> Writes<'a> {
    pub fn watch(subscription: &'a Subscription, publisher: &'a Publisher) -> Self {
        Self { subscription, publisher, since: Instant::now(), applied: caught_up(subscription, publisher) }
    }

    /// `tables` are the published ones. `have_drawn` says whether a sequence has moved since the start.
    pub fn check(&self, tables: &[Oid], have_drawn: impl FnOnce() -> bool) -> [CutoverRow; 2] {
        while let Some(rest) = QUIET_TIME.checked_sub(self.since.elapsed()).filter(|_| self.applied.is_some()) {
            process::pause(rest);
        }
        let has_drawn = have_drawn();
        // A transaction that ends after this look is applied, and shows below.
        let writer = values::<i32>(self.publisher, include_str!("../../catalog/sql/writers.sql"), &[&tables]).pop();
        let applied = self.applied.and_then(|_| caught_up(self.subscription, self.publisher));
        let writes = match writer {
            Some(0) => Some("A prepared transaction on the publisher has written to a published table.".to_owned()),
            Some(pid) => {
                Some(format!("Process {pid} on the publisher has a transaction that writes to a published table."))
            }
            None if has_drawn || applied.is_some() && applied != self.applied => {
                Some("The publisher is still being written to. Stop the application, and call this again.".to_owned())
            }
            None => None,
        };
        let behind = match self.subscription.enabled {
            true => "Apply has not caught up with the publisher. See partrep.status.",
            false => "The subscription is disabled.",
        };
        [
            CutoverRow::check("writes stopped", writes),
            CutoverRow::check("applied", applied.is_none().then(|| behind.to_owned())),
        ]
    }
}

fn caught_up(subscription: &Subscription, publisher: &Publisher) -> Option<u64> {
    let has_caught_up =
        subscription.enabled && apply_monitor::catches_up(publisher, subscription, apply_monitor::CATCH_UP_WAIT);
    has_caught_up.then(|| apply_monitor::status(subscription.oid).origin)
}

/// Whether any step is open.
pub fn schema(subscription: &Subscription, publisher: &Publisher) -> CutoverRow {
    let following = Following::of(subscription.oid);
    let reconciler = Reconciler { asked: false, ..Reconciler::new(subscription, publisher, following.as_ref()) };
    let result = reconciler.look(&mut Hints::default());
    let is_open =
        |task: &&Task| following.is_some() && task.doubts().next().is_some() || task.action != Action::Remember;
    let step = result.tasks.iter().map(|it| &it.task).find(is_open);
    let step =
        step.map(|task| format!("A step for {} is still open. See partrep.sync(…, dry_run => true).", task.relation));
    // What cannot be carried, and that rows do not need, is listed as missing.
    let is_fault = |it: &&Finding| it.severity == Severity::Error;
    let finding = result.findings.iter().find(is_fault).map(Problem::from);
    let missing = result.missing_publications.first().map(|name| format!("Publication \"{name}\" does not exist."));
    let waits = (result.is_incomplete || subscription.tables_being_copied() > 0)
        .then(|| "A table is being copied or indexed.".to_owned());
    let cause = finding.as_ref().map(|it| it.message.clone()).or(missing).or(step).or(waits);
    CutoverRow { statement: finding.and_then(|it| it.fix), ..CutoverRow::check("schema", cause) }
}

/// Whether any table's rows may differ. Without `follow`, only a comparison can tell.
pub fn rows(subscription: &Subscription, publisher: &Publisher) -> Vec<CutoverRow> {
    let oid = subscription.oid;
    let causes = match Following::of(oid) {
        Some(_) => {
            let stored = doubts::all(oid).into_iter().map(|queued| queued.doubt);
            let all =
                stored.chain(membership::unrecorded_doubts(subscription, publisher)).unique_by(|it| it.remote_oid);
            let doubted =
                all.map(|doubt| (Some(doubt.relation.to_string()), format!("It is in doubt, since {}.", doubt.cause)));
            let has_gap = !store::all::<Gap>(oid).is_empty() || doubts::is_all_in_doubt(oid);
            doubted
                .chain(has_gap.then(|| (None, "The worker has yet to look at what went by unwatched.".to_owned())))
                .collect_vec()
        }
        None => {
            let results = fill::verify(subscription, RepairRequest { relation: None, delete_extra: false });
            let differing = results
                .into_iter()
                .filter(|it| it.equal != Some(true) && !it.relation.is_some_and(|it| doubts::is_accepted(oid, it)));
            let name = |table: Oid| Some(trees::tables(&Local, &[table]).pop()?.name.to_string());
            differing
                .map(|it| (it.relation.and_then(name), "It does not verify as equal. See partrep.verify().".to_owned()))
                .collect()
        }
    };
    let failed =
        causes.into_iter().map(|(object, cause)| CutoverRow { object, ..CutoverRow::check("no doubt", Some(cause)) });
    let failed = failed.collect_vec();
    if failed.is_empty() { vec![CutoverRow::check("no doubt", None)] } else { failed }
}
