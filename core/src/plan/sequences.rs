//! Sequences, and the end of any type or sequence that the publisher has dropped.

use super::followed::{Shared, SharedObject};
use super::planner::{Need, Planner};
use super::{Action, Alteration, OnRemove, Statement, Step};
use crate::model::{Name, SequenceDefinition};

impl Planner<'_> {
    pub(super) fn follow_sequence(&mut self, published: &SequenceDefinition) {
        let (server, map) = (self.local.server, self.local.server.table_map());
        let followed = match map.shared(published.oid) {
            Some(Shared { published: SharedObject::Sequence(seen), local: Some(local), dropped: false }) => {
                if seen == *published {
                    return;
                }
                server.sequence(local).map(|own| (own, seen))
            }
            _ => None,
        };
        if self.unsettled.contains(&published.oid) || self.check_schema(&published.name).is_err() {
            return;
        }
        let namesake = || self.local.named(&published.name).filter(|&oid| map.shared_of_local(oid).is_none());
        let shared = match followed.or_else(|| Some((server.sequence(namesake()?)?, published.clone()))) {
            Some((own, seen)) => {
                Some(Shared::new(SharedObject::Sequence(self.alter_sequence(published, &own, seen)), Some(own.oid)))
            }
            None => self.create_sequence(published),
        };
        let is_altered = self.local.runs_statements();
        shared.into_iter().for_each(|shared| self.local.remember_shared(shared));
        if is_altered {
            // A default must not take a sequence that is about to lose its name.
            self.unsettled.extend(&published.tables);
            self.finish(published.oid, Action::Define, &published.name, Need::Nothing);
            self.note_unsettled(published.oid, Need::Nothing);
        } else {
            self.finish(published.oid, Action::Remember, &published.name, Need::Stuck);
        }
    }

    /// Renames the local sequence that has this name and stands for another. Returns whether the name is free then.
    fn free_sequence_name(&mut self, name: &Name) -> bool {
        let Some(holder) = self.local.named(name) else { return true };
        let Some(mut shared) = self.settled_shared(holder) else { return false };
        let SharedObject::Sequence(seen) = &mut shared.published else { return false };
        seen.name = self.local.free_name(name, "_old");
        self.local.run(Alteration::Rename(seen.name.name.clone()).on(name));
        self.local.claim_name(&seen.name);
        self.unsettled.insert(seen.oid);
        self.local.store_shared(shared);
        true
    }

    /// A table that was here without it does not get it.
    fn create_sequence(&mut self, published: &SequenceDefinition) -> Option<Shared> {
        let mut users = published.tables.iter().filter_map(|&oid| self.local.mapping(oid));
        let is_wanted =
            published.tables.is_empty() || users.any(|it| it.made || it.columns.iter().any(|it| it.due.default));
        (is_wanted && self.free_sequence_name(&published.name) && !published.is_identity).then_some(())?;
        let table =
            published.owned_by.as_ref().and_then(|(table, _)| self.local.table_of(&self.local.mapping(*table)?));
        let owner = table.map_or_else(|| self.local.server.owner_for(&published.owner), |table| table.owner.clone());
        self.local.create_for(&owner, &published.name, |name| Statement::CreateSequence(name, published.options));
        Some(Shared::new(SharedObject::Sequence(SequenceDefinition { owned_by: None, ..published.clone() }), None))
    }

    /// Returns the published one as far as it has been followed.
    fn alter_sequence(
        &mut self,
        published: &SequenceDefinition,
        own: &SequenceDefinition,
        seen: SequenceDefinition,
    ) -> SequenceDefinition {
        let (name, mut followed) = (&own.name, published.clone());
        self.local.mention(name);
        if seen.options != published.options && own.options == seen.options {
            self.local.run_as(&own.owner, Statement::SetSequenceOptions(name.clone(), published.options));
        }
        let column = published.owned_by.as_ref().map(|(table, column)| {
            let local = self.local.table_of(&self.local.mapping(*table)?)?;
            local.column(column).is_some().then(|| (local, column.clone()))
        });
        match column.filter(|_| seen.owned_by != published.owned_by && !own.is_identity) {
            Some(None) => followed.owned_by = seen.owned_by,
            Some(Some((table, column))) if own.owned_by != Some((table.oid, column.clone())) => {
                let statement = Statement::SetSequenceColumn(name.clone(), Some((table.name.clone(), column)));
                self.if_possible(|planner| planner.local.run_as(&own.owner, statement));
            }
            None if seen.owned_by.is_some()
                && published.owned_by.is_none()
                && own.owned_by.is_some()
                && !own.is_identity =>
            {
                self.local.run_as(&own.owner, Statement::SetSequenceColumn(name.clone(), None));
            }
            _ => {}
        }
        // One that a column owns changes its schema with its table.
        let to =
            if own.owned_by.is_some() { Name::new(&name.schema, &published.name.name) } else { published.name.clone() };
        if seen.name.name == name.name && seen.name != published.name && to != *name {
            if !self.free_sequence_name(&to) {
                return SequenceDefinition { name: seen.name, ..followed };
            }
            if to.name != name.name {
                self.local.run(Alteration::Rename(to.name.clone()).on(name));
            }
            if to.schema != name.schema {
                self.local.ensure_schema(&to.schema);
                self.local.run(Alteration::SetSchema(to.schema.clone()).on(&Name::new(&name.schema, &to.name)));
            }
        }
        followed
    }

    /// Under `mirror` it is dropped, unless something here still uses it. Otherwise it stays until its name is needed.
    pub(super) fn follow_shared_drop(&mut self, shared: Shared) {
        let ((oid, name), server) = (shared.identity(), self.local.server);
        let drop = match (&shared.published, shared.local) {
            (SharedObject::Type(_), Some(local)) => server.user_type(local).map(|own| Statement::DropType(own.name)),
            (SharedObject::Sequence(_), Some(local)) => {
                server.sequence(local).map(|own| Statement::DropSequence(own.name))
            }
            (_, None) => None,
        };
        let (forget, name) = (Step::ForgetShared { remote_oid: oid }, name.clone());
        let keep = self.steps_of(|planner| planner.local.store_shared(Shared { dropped: true, ..shared }));
        let (step, action) = match drop {
            Some(drop) if server.table_map().on_remove(0) == OnRemove::Mirror => {
                let drop = self.steps_of(|planner| planner.local.run(drop));
                (Step::FirstOf(vec![[drop, vec![forget]].concat(), keep]), Action::Drop)
            }
            Some(_) => (Step::FirstOf(vec![keep]), Action::Remember),
            None => (forget, Action::Remember),
        };
        self.local.push(step);
        self.finish(oid, action, &name, Need::Passed);
    }
}
