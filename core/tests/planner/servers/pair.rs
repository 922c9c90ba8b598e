//! The two servers, with what connects them: apply, the worker's passes, and fills.

use partrep_core::model::message::Relation;
use partrep_core::model::{Actions, Forest, Member, Oid, Publication, Registration, Strategy};
use partrep_core::plan::{self, Action, Evidence, OnRemove, Overlay, Plan, Request, Task, Timing, Work};

use super::bounds::{key, range};
use super::database::{Database, Outcome, short};
use super::ddl::require;
use super::publisher::{Change, Publisher};
use super::subscriber::{Local, SUBSCRIPTION};

/// `publish_via_partition_root`
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Root,
    Leaf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Stream,
    Catalog,
}

pub struct Pair {
    pub publisher: Publisher,
    pub subscriber: Local,
    pub followed: bool,
    pub two_way: bool,
    pub missing_publications: Vec<String>,
    /// Why apply has stopped, and the tables that it had met.
    pub stall: Option<(String, Vec<Relation>)>,
    pub duplicate_in: Option<partrep_core::model::Name>,
    /// Everything that has happened, for a test that fails.
    pub history: Vec<String>,
}

/// The tasks that a user sees, as in `create t_2` or `detach t_0 (waits)`.
pub fn actions(plan: &Plan) -> Vec<String> {
    plan.tasks.iter().filter(|task| task.action != Action::Remember).map(summary).collect()
}

fn summary(task: &Task) -> String {
    format!("{} {}{}", task.action, short(&task.relation), if task.waiting { " (waits)" } else { "" })
}

impl Pair {
    /// Each side has a tree `t`, which is published. The subscription is as `CREATE SUBSCRIPTION` leaves it.
    #[track_caller]
    pub fn of(
        mode: Mode,
        published: impl FnOnce(&mut Database) -> Outcome,
        own: impl FnOnce(&mut Database) -> Outcome,
    ) -> Self {
        // No OID is on both sides, so that one cannot pass for the other.
        let (mut remote, mut local) = (Database::new(1_000_000), Database::new(20_000));
        published(&mut remote).unwrap();
        own(&mut local).unwrap();
        let publication = Publication {
            name: "pub".to_owned(),
            via_root: mode == Mode::Root,
            actions: Actions { insert: true, update: true, delete: true, truncate: true },
            tables: [(remote.get("t").oid, Member::default())].into(),
            ..Publication::default()
        };
        let publisher = Publisher::new(remote, publication);
        let forest = publisher.everything();
        for target in forest
            .tables
            .iter()
            .filter(|table| forest.is_target(table) && local.has(&short(&table.name)))
            .collect::<Vec<_>>()
        {
            local.register(&short(&target.name), SUBSCRIPTION, 'r').unwrap();
        }
        let (followed, two_way, missing_publications, stall, duplicate_in, history) = Default::default();
        let subscriber = Local::new(local);
        Self { publisher, subscriber, followed, two_way, missing_publications, stall, duplicate_in, history }
    }

    /// `t(t_0 0..10, t_1 10..20)`, by column `a`.
    pub fn two_leaves(db: &mut Database) -> Outcome {
        db.create_table("t", Some(key(Strategy::Range, "a")))?;
        db.create("t_0", "t", range(0, 10))?;
        db.create("t_1", "t", range(10, 20))
    }

    /// [`Self::two_leaves`] on both sides, with rows 5 and 15.
    pub fn subscribed(mode: Mode) -> Self {
        let mut pair = Self::of(mode, Self::two_leaves, Self::two_leaves);
        pair.insert(&[5, 15]);
        pair.apply();
        pair
    }

    /// The same after `follow()`.
    pub fn following(mode: Mode, source: Source) -> Self {
        let mut pair = Self::subscribed(mode);
        pair.follow(source);
        pair
    }

    pub fn follow(&mut self, source: Source) -> Vec<String> {
        self.followed = true;
        let done = self.sync();
        self.settle();
        self.publisher.streams = source == Source::Stream;
        done
    }

    #[track_caller]
    pub fn on_publisher(&mut self, ddl: impl FnOnce(&mut Database) -> Outcome) {
        self.publisher.run(ddl).unwrap();
    }

    #[track_caller]
    pub fn on_subscriber(&mut self, ddl: impl FnOnce(&mut Database) -> Outcome) {
        ddl(&mut self.subscriber.db).unwrap();
    }

    /// Into the publisher's `t`, with each value in both `a` and `b`.
    #[track_caller]
    pub fn insert(&mut self, values: &[u32]) {
        self.insert_into("t", values);
    }

    #[track_caller]
    pub fn insert_into(&mut self, table: &str, values: &[u32]) {
        for &value in values {
            self.publisher.insert(self.publisher.db.get(table).oid, value, value).unwrap();
        }
    }

    pub fn truncate(&mut self, table: &str) {
        self.publisher.truncate(self.publisher.db.get(table).oid);
    }

    pub fn publication(&mut self) -> &mut Publication {
        &mut self.publisher.publications[0]
    }

    pub fn outline(&self) -> String {
        self.subscriber.db.outline()
    }

    /// Column `a` of a table on the subscriber.
    #[track_caller]
    pub fn values(&self, table: &str) -> Vec<u32> {
        self.subscriber.db.values(table)
    }

    pub fn is_caught_up(&self) -> bool {
        self.publisher.log.is_empty()
    }

    pub(super) fn catalogs(&self) -> Forest {
        self.publisher.catalogs(self.subscriber.mappings.keys().copied())
    }

    /// A subscription that is not followed keeps its leaves.
    pub(super) fn as_planned(&self) -> Local {
        let on_remove = if self.followed { self.subscriber.on_remove } else { OnRemove::Keep };
        Local { on_remove, ..self.subscriber.clone() }
    }

    fn plan_for(&self, publisher: &Forest, scope: &[Oid], timing: &Timing, evidence: &Evidence, asked: bool) -> Plan {
        let (subscription_name, native_copy, two_way) = ("sub", !self.followed, self.two_way);
        let request = Request {
            subscription_name,
            asked,
            native_copy,
            two_way,
            is_at_message: true,
            ..Request::new(publisher, scope, timing, evidence)
        };
        plan::plan(request, Overlay::new(&self.as_planned(), SUBSCRIPTION))
    }

    /// A whole plan from the catalogs.
    pub fn plan_at(&self, timing: &Timing, asked: bool) -> Plan {
        let forest = self.catalogs();
        let met = timing.at_stall().iter().map(|it| it.oid);
        let scope = Request::whole_scope(&forest, self.subscriber.mappings.keys().copied().chain(met));
        self.plan_for(&forest, &scope, timing, &self.publisher.evidence(), asked)
    }

    fn timing(&self) -> Timing {
        let tables = self.publisher.db.tables.keys().chain(self.subscriber.mappings.keys());
        let at_stall = self.stall.iter().flat_map(|(_, met)| met.clone()).collect();
        Timing::Catalog {
            early: !self.publisher.streams,
            passed: tables.copied().filter(|_| self.is_caught_up()).collect(),
            at_stall,
            duplicate_in: self.duplicate_in.clone(),
        }
    }

    /// What the worker would plan, with apply where it is.
    pub fn plan(&self) -> Plan {
        self.plan_at(&self.timing(), false)
    }

    /// One pass of the worker, with apply where it is.
    pub fn pass(&mut self) -> Vec<String> {
        self.run_passes(false)
    }

    /// One pass of the worker, once apply has come as far as it can.
    pub fn poll(&mut self) -> Vec<String> {
        self.apply();
        self.pass()
    }

    /// The same at a user's request.
    pub fn sync(&mut self) -> Vec<String> {
        self.apply();
        self.run_passes(true)
    }

    fn run_passes(&mut self, asked: bool) -> Vec<String> {
        let plan = self.plan_at(&self.timing(), asked);
        let done = self.run(&plan);
        if plan.again { [done, self.run_passes(asked)].concat() } else { done }
    }

    pub fn run(&mut self, plan: &Plan) -> Vec<String> {
        plan.tasks.iter().filter(|task| !task.waiting).for_each(|task| self.perform(task, false));
        actions(plan)
    }

    /// Panics if a statement is refused, or if the task loses or repeats a row with no cause on the publisher.
    fn perform(&mut self, task: &Task, truncated: bool) {
        let script = task.script("sub").map(|script| format!(": {}", script.replace('\n', " "))).unwrap_or_default();
        self.history.push(format!("  {}{script}", summary(task)));
        let before = self.subscriber.db.all_rows();
        self.subscriber.perform(task).unwrap_or_else(|refusal| panic!("{} was refused: {refusal}", summary(task)));
        let options = || self.subscriber.tree_on_remove.values().chain([&self.subscriber.on_remove]);
        let dropped =
            !self.publisher.db.tables.contains_key(&task.table) && options().any(|&it| it == OnRemove::Mirror);
        if !dropped && !truncated {
            assert_eq!(self.subscriber.db.all_rows(), before, "{} changed the rows", summary(task));
        }
    }

    /// Applies as much of the log as it can. Returns the actions of its events.
    pub fn apply(&mut self) -> Vec<String> {
        let mut done = Vec::new();
        while let Some(actions) = self.apply_one() {
            done.extend(actions);
        }
        done
    }

    /// `None` if apply has caught up, or has stalled.
    pub fn apply_one(&mut self) -> Option<Vec<String>> {
        let change = self.publisher.log.pop_front()?;
        let (outcome, met) = match &change {
            Change::Insert { announced, row } => {
                let table = self.receiver(&announced[0]);
                let insert = |oid| self.subscriber.db.insert(oid, *row);
                (table.and_then(|table| table.map(insert).transpose()).map(|_| Vec::new()), announced.clone())
            }
            Change::Truncate { announced } => {
                let tables: Outcome<Vec<_>> = announced.iter().map(|relation| self.receiver(relation)).collect();
                tables.iter().flatten().flatten().for_each(|&oid| _ = self.subscriber.db.delete(oid, |_| true));
                (tables.map(|_| Vec::new()), announced.clone())
            }
            Change::Event { changed, evidence, forest } => (self.follow_event(changed, evidence, forest), Vec::new()),
        };
        self.stall = outcome.clone().err().map(|cause| (cause, met));
        match &self.stall {
            Some((cause, _)) => {
                self.history.push(format!("  apply stalls: {cause}"));
                self.publisher.log.push_front(change);
            }
            None => self.duplicate_in = None,
        }
        outcome.ok()
    }

    /// `None` if apply skips the table's changes.
    fn receiver(&self, relation: &Relation) -> Outcome<Option<Oid>> {
        let table = self.subscriber.db.find(&relation.name)?;
        let own = self.subscriber.db.columns(table.oid);
        let has_columns = relation.columns.iter().all(|sent| own.iter().any(|own| own.name == sent.name));
        require(has_columns, || format!("{} is missing a replicated column", table.name))?;
        Ok(table.registration(SUBSCRIPTION).is_some_and(Registration::is_ready).then_some(table.oid))
    }

    fn follow_event(&mut self, changed: &[Oid], evidence: &Evidence, forest: &Forest) -> Outcome<Vec<String>> {
        let plan = self.plan_for(forest, changed, &Timing::Stream, evidence, false);
        if let Some(finding) = &plan.stop {
            return Err(finding.consequence.clone());
        }
        for task in plan.tasks.iter().filter(|task| !task.waiting) {
            self.perform(task, evidence.truncated.contains(&task.table));
        }
        let later = if plan.again { self.follow_event(changed, evidence, forest)? } else { Vec::new() };
        Ok([actions(&plan), later].concat())
    }

    /// Lets apply, the worker and the fills run until none of them has anything left to do.
    pub fn settle(&mut self) {
        for _ in 0..100 {
            self.apply();
            let plan = self.plan();
            self.run(&plan);
            if plan.tasks.iter().any(|task| !task.waiting) {
                continue;
            }
            if let Some((_, met)) =
                self.stall.as_ref().filter(|(_, met)| !met.is_empty() && self.duplicate_in.is_none())
            {
                self.duplicate_in = Some(met[0].name.clone());
            } else if !self.is_caught_up() || !self.copy() && !self.fill() && self.retire_stand_ins().is_empty() {
                return;
            }
        }
        panic!("the plans never end: {:?}", actions(&self.plan()));
    }

    /// PostgreSQL's first copy of the tables that wait for it. Returns whether there were any.
    pub fn copy(&mut self) -> bool {
        let mut tables: Vec<_> = self.subscriber.db.tables.values().cloned().collect();
        tables.retain(|table| table.registration(SUBSCRIPTION).is_some_and(|it| !it.is_ready()));
        let mut any = false;
        for table in tables {
            let Ok(original) = self.publisher.db.find(&table.name) else { continue };
            let rows = self.publisher.db.rows_in(original.oid);
            let copied = self.subscriber.db.transaction(|db| {
                rows.into_iter().try_for_each(|row| db.insert(table.oid, row).map(drop))?;
                db.register(&short(&table.name), SUBSCRIPTION, 'r')
            });
            any |= copied.is_ok();
        }
        any
    }

    /// Does the fills of the backlog that can be done. Returns whether there were any.
    pub fn fill(&mut self) -> bool {
        let (db, mut any) = (self.publisher.db.clone(), false);
        for (oid, backlog) in self.subscriber.backlog.clone() {
            let delete_extra = match backlog.work {
                Work::Fill { delete_extra } => delete_extra,
                // As a person would on seeing a difference.
                Work::Compare => false,
                Work::Decide { .. } => continue,
            };
            let holder = db.lineage(oid).find_map(|table| self.subscriber.mappings.get(&table.oid)?.local);
            let Some(holder) = holder.filter(|holder| self.subscriber.db.tables.contains_key(holder)) else { continue };
            self.history.push(format!("  fill {}", short(&backlog.relation)));
            if self.resync(oid, holder, delete_extra).is_ok() {
                self.subscriber.backlog.remove(&oid);
                any = true;
            }
        }
        any
    }

    pub(super) fn resync(&mut self, published: Oid, local: Oid, delete_extra: bool) -> Outcome {
        let (wanted, present) = (self.publisher.db.rows_in(published), self.subscriber.db.rows_in(local));
        self.subscriber.db.transaction(|db| {
            db.delete(local, |row| delete_extra && !wanted.contains(&row));
            wanted.iter().filter(|row| !present.contains(row)).try_for_each(|&row| db.insert(local, row).map(drop))
        })
    }

    pub fn retire_stand_ins(&mut self) -> Vec<String> {
        let mut done = Vec::new();
        for table in std::mem::take(&mut self.subscriber.stand_ins) {
            if let Some(task) = plan::retire_stand_in(Overlay::new(&self.subscriber, SUBSCRIPTION), table) {
                let before = self.subscriber.db.all_rows();
                self.perform(&task, false);
                assert_eq!(self.subscriber.db.all_rows(), before, "a stand-in was dropped with its rows");
                done.push(summary(&task));
            }
        }
        done
    }
}
