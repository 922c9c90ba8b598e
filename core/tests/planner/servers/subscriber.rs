//! A database with a subscription: it answers the planner's questions, and performs its steps.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use partrep_core::checks::diff::Denial;
use partrep_core::error::{Error, Result};
use partrep_core::model::{
    Bound, Column, Definition, Extras, Key, Name, Oid, Registration, SequenceDefinition, Table, UserType,
};
use partrep_core::plan::{
    Doubt, Grant, Mapping, OnRemove, Queued, Role, Step, Subscriber, TableMap, Task, Template, Work,
};

use super::bounds::{integer, keys};
use super::database::{Database, Outcome, SUPERUSER, key_column, short};
use super::ddl::require;

pub const SUBSCRIPTION: Oid = 1;
pub const OTHER_SUBSCRIPTION: Oid = 2;

#[derive(Clone)]
pub struct Local {
    pub db: Database,
    /// These two are by the publisher's OID.
    pub mappings: BTreeMap<Oid, Mapping>,
    pub backlog: BTreeMap<Oid, Doubt>,
    pub stand_ins: BTreeSet<Oid>,
    pub on_remove: OnRemove,
    /// What `configure` has set, by root.
    pub tree_on_remove: BTreeMap<Oid, OnRemove>,
    /// That of every tree.
    pub template: Option<Template>,
    pub types: BTreeSet<&'static str>,
    pub denials: Vec<Denial>,
    pub extras: Extras,
}

impl Database {
    /// The state is that of `pg_subscription_rel`.
    pub fn register(&mut self, table: &str, subscription: Oid, state: char) -> Outcome {
        self.unregister(table, subscription)?;
        self.change(table, |table| table.registrations.push(Registration { subscription, state }))
    }

    pub fn unregister(&mut self, table: &str, subscription: Oid) -> Outcome {
        self.change(table, |table| table.registrations.retain(|it| it.subscription != subscription))
    }
}

impl Local {
    pub fn new(db: Database) -> Self {
        let (mappings, backlog, stand_ins, on_remove, tree_on_remove, template, denials, extras) = Default::default();
        let types = ["smallint", "integer", "bigint", "text"].into();
        Self { db, types, mappings, backlog, stand_ins, on_remove, tree_on_remove, template, denials, extras }
    }

    pub fn perform(&mut self, task: &Task) -> Outcome {
        task.steps.iter().try_for_each(|step| self.perform_step(step))
    }

    fn perform_step(&mut self, step: &Step) -> Outcome {
        match step {
            Step::Sql { role: Role::SubscriptionOwner, statement } => self.db.execute(SUPERUSER, statement)?,
            Step::Sql { role: Role::Named(role), statement } => self.db.execute(role, statement)?,
            Step::Empty { table, .. } => _ = self.db.delete(self.db.find(table)?.oid, |_| true),
            Step::Register { table, copy } => self.register(table, *copy)?,
            Step::Unregister { table } => {
                let is_registered = self.db.find(table)?.registration(SUBSCRIPTION).is_some();
                require(is_registered, || format!("{table} is not registered"))?;
                self.db.unregister(&short(table), SUBSCRIPTION)?;
            }
            Step::Remember { mapping, made } => {
                let made = made.as_ref().map(|name| self.db.find(name)).transpose()?;
                self.remember(Mapping { local: made.map(|table| table.oid).or(mapping.local), ..*mapping.clone() });
            }
            Step::Forget { remote_oid } => _ = self.mappings.remove(remote_oid),
            Step::Queue(doubt) => {
                let earlier = self.backlog.remove(&doubt.remote_oid).unwrap_or(doubt.clone());
                self.backlog.insert(doubt.remote_oid, Queued::new(earlier, 0).merged_with(doubt.clone(), 0).doubt);
            }
            Step::StandIn { table } => _ = self.stand_ins.insert(self.db.find(table)?.oid),
            Step::Dequeue { remote_oid } => _ = self.backlog.remove(remote_oid),
            Step::FirstOf(ways) => {
                let attempt = |way: &Vec<Step>| {
                    let mut local = self.clone();
                    way.iter().try_for_each(|step| local.perform_step(step)).map(|()| local)
                };
                let mut outcomes = ways.iter().map(attempt);
                let first = outcomes.next().expect("a way");
                *self = first.or_else(|error| outcomes.find_map(Outcome::ok).ok_or(error))?;
            }
            _ => unimplemented!("{step:?}"),
        }
        Ok(())
    }

    pub fn register(&mut self, table: &Name, copy: bool) -> Outcome {
        match self.db.find(table)?.registration(SUBSCRIPTION) {
            Some(_) => Ok(()),
            None => self.db.register(&short(table), SUBSCRIPTION, if copy { 'i' } else { 'r' }),
        }
    }

    /// A local table stands for one of the publisher's at a time.
    fn remember(&mut self, mapping: Mapping) {
        let oid = mapping.remote_oid;
        let earlier = mapping.local.and_then(|local| self.mapping_of_local(local));
        if let Some(earlier) = earlier.filter(|earlier| earlier.remote_oid != oid) {
            self.mappings.remove(&earlier.remote_oid);
            self.backlog.remove(&earlier.remote_oid);
        }
        self.backlog.entry(oid).and_modify(|backlog| *backlog = backlog.clone().renamed(&mapping.name));
        self.mappings.insert(oid, mapping);
    }

    /// The names of the subscription's tables, sorted.
    pub fn registered(&self) -> Vec<String> {
        let tables = self.db.tables.values().filter(|table| table.registration(SUBSCRIPTION).is_some());
        Vec::from_iter(tables.map(|table| short(&table.name)).collect::<BTreeSet<_>>())
    }

    /// The backlog, as in `fill t_2`.
    pub fn queued(&self) -> Vec<String> {
        let verb = |work: &Work| match work {
            Work::Fill { delete_extra: false } => "fill",
            Work::Fill { delete_extra: true } => "fill and delete extra",
            Work::Decide { .. } => "decide",
            Work::Compare => "compare",
        };
        self.backlog.values().map(|it| format!("{} {}", verb(&it.work), short(&it.relation))).collect()
    }
}

impl Subscriber for Local {
    fn table(&self, oid: Oid) -> Option<Rc<Table>> {
        self.db.tables.get(&oid).cloned()
    }

    fn named(&self, name: &Name) -> Option<Oid> {
        self.db.named(name)
    }

    fn index_names(&self, table: &Table) -> Vec<String> {
        self.db.tables[&table.oid].unique_indexes.iter().map(|index| index.name.clone()).collect()
    }

    fn partitions(&self, parent: &Table) -> Vec<Rc<Table>> {
        self.db.children(parent.oid)
    }

    /// No more than it must, so that a planner which counts on more is found out.
    fn partitions_near(&self, parent: &Table, bounds: &[&Bound]) -> Result<Vec<Rc<Table>>> {
        let wanted = bounds.iter().try_fold(0, |all, bound| keys(bound).map(|keys| all | keys));
        let (wanted, mut near) = (wanted.map_err(Error::invalid)?, self.partitions(parent));
        near.retain(|table| table.is_default() || self.db.keys[&table.oid] & wanted != 0);
        Ok(near)
    }

    fn rank(&self, _: &Table, _: usize, values: &[&str]) -> Result<Vec<u32>> {
        let values: Vec<_> = values.iter().map(|it| integer(it).map_err(Error::invalid)).collect::<Result<_>>()?;
        Ok(values.iter().map(|value| values.iter().map(|other| u32::from(other < value)).sum()).collect())
    }

    fn rank_as(&self, table: &Table, _: &str, values: &[&str]) -> Result<Vec<u32>> {
        self.rank(table, 0, values)
    }

    fn collation_like(&self, _: &partrep_core::model::Collation) -> Option<Name> {
        None
    }

    fn foreign_keys_to(&self, _: &[Oid]) -> Vec<(Oid, String)> {
        Vec::new()
    }

    fn holds_rows(&self, table: &Table) -> bool {
        !self.db.rows_in(table.oid).is_empty()
    }

    fn stranded_rows(&self, parent: &Table, default: &Table, bound: &Bound) -> Option<String> {
        let keys = self.db.keys_in(parent.oid, bound).ok()?;
        let any = self.db.rows_in(default.oid).iter().any(|row| row.is_among(keys, key_column(parent)));
        any.then(|| self.db.condition(parent, bound))?
    }

    fn key_definition(&self, root: &Table, key: &Key) -> Option<String> {
        let has_key = |oid: &Oid| self.db.tables.get(oid).is_some_and(|table| table.key.as_ref() == Some(key));
        self.db.subtree(root.oid).iter().any(has_key).then(|| key.to_string())
    }

    fn type_name(&self, published: &str) -> Option<String> {
        self.types.contains(published).then(|| published.to_owned())
    }

    fn has_schema(&self, schema: &str) -> bool {
        self.db.schemas.contains(schema)
    }

    fn may_create(&self, role: &str, schema: &str) -> bool {
        self.db.may_create(role, schema)
    }

    fn template(&self, _: &Table) -> Option<Template> {
        self.template.clone()
    }

    fn owner_for(&self, published: &str) -> String {
        if published.is_empty() { SUPERUSER } else { published }.to_owned()
    }

    fn version(&self) -> u32 {
        180_000
    }

    fn is_reserved(&self, schema: &str) -> bool {
        schema.starts_with("pg_")
    }

    fn expression(&self, text: &str, _: &[Column], _: &str, _: &[&Name]) -> std::result::Result<String, String> {
        if text.contains('(') { Err("a function".to_owned()) } else { Ok(text.to_owned()) }
    }

    // The model has no grants, user types, sequences, views or plain indexes. The tests on real clusters cover those.
    fn readers(&self, _: &Table) -> Vec<Grant> {
        Vec::new()
    }

    fn definition(&self, _: &Table) -> Option<Rc<Definition>> {
        None
    }

    fn table_of_index(&self, _: Oid) -> Option<Oid> {
        None
    }

    fn is_large(&self, _: &Table) -> bool {
        false
    }

    fn has_dependents(&self, _: &Table) -> bool {
        false
    }

    fn is_used_as_type(&self, _: &Table) -> bool {
        false
    }

    fn subscription_owner(&self) -> String {
        self.owner_for("")
    }

    fn type_named(&self, _: &Name) -> Option<Oid> {
        None
    }

    fn user_type(&self, _: Oid) -> Option<UserType> {
        None
    }

    fn built_in_type(&self, _: Oid, _: i32) -> Option<String> {
        None
    }

    fn has_collation(&self, _: &Name) -> bool {
        true
    }

    fn sequence(&self, _: Oid) -> Option<SequenceDefinition> {
        None
    }

    fn trusts(&self, _: &str, _: &str, _: bool) -> bool {
        true
    }

    fn allow_cancel(&self) {}

    fn table_map(&self) -> &dyn TableMap {
        self
    }
}

impl TableMap for Local {
    fn mapping(&self, remote_oid: Oid) -> Option<Mapping> {
        self.mappings.get(&remote_oid).cloned()
    }

    fn mapping_of_local(&self, local: Oid) -> Option<Mapping> {
        self.mappings.values().find(|mapping| mapping.local == Some(local)).cloned()
    }

    fn partitions_of(&self, parent: Oid) -> Vec<Oid> {
        self.mappings.values().filter(|it| it.parent == Some(parent)).map(|it| it.remote_oid).collect()
    }

    fn on_remove(&self, root: Oid) -> OnRemove {
        self.tree_on_remove.get(&root).copied().unwrap_or(self.on_remove)
    }

    /// The planner asks [`Subscriber::template`] instead.
    fn template(&self, _: Oid) -> Option<Oid> {
        None
    }
}
