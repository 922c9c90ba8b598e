//! A leaf's primary key and replica identity, which it does not get from its parent.

use std::rc::Rc;

use super::planner::Planner;
use super::{Alteration, Keys};
use crate::model::{Identity, Table, UniqueIndex};

impl Planner<'_> {
    /// For a table that is being made. A staged one needs its parent's key before it is attached.
    /// Returns whether it will have a primary key.
    pub(super) fn give_keys(&mut self, table: &Table, parent: &Rc<Table>, staged: bool) -> bool {
        let made = Table { name: table.name.clone(), owner: parent.owner.clone(), ..Table::default() };
        if table.is_partitioned() {
            self.set_identity(table, &made, None);
            return false;
        }
        let primary_key = match parent.primary_key() {
            Some(inherited) => {
                let is_identity = table.identity == Identity::Index
                    && Keys::of(table).identity_columns.as_ref() == Some(&inherited.columns);
                Some(inherited).filter(|key| (staged || is_identity) && !key.deferrable)
            }
            None => self.wanted_primary_key(table, parent),
        };
        // The parent's has to be matched. For any other, a plain key finds the rows too, and on any version.
        let added = primary_key.map(|key| match key.temporal && parent.primary_key().is_some() {
            true => self.add_temporal_key(&made, key),
            false => self.add_constraint(&made, key, true),
        });
        self.follow_identity(table, &made, parent, added);
        primary_key.or(parent.primary_key()).is_some()
    }

    /// For an existing leaf, which takes over what has changed on the publisher since `seen`.
    pub(super) fn follow_keys(&mut self, table: &Table, local: &Rc<Table>, seen: &Keys) {
        let now = Keys::of(table);
        let mut local = local.clone();
        let mut added = None;
        if now.primary_key != seen.primary_key {
            let outdated =
                local.primary_key().filter(|own| !own.inherited && Some(&own.columns) == seen.primary_key.as_ref());
            if let Some(own) = outdated {
                self.local.alter(&local, Alteration::DropConstraint(own.name.clone()));
                Rc::make_mut(&mut local).unique_indexes.retain(|index| !index.primary);
            }
            let wanted = self.wanted_primary_key(table, &local).filter(|_| local.primary_key().is_none());
            added = wanted.map(|key| self.add_constraint(&local, key, true));
        }
        let has_other_index = now.identity == Identity::Index && now.identity_columns != seen.identity_columns;
        if now.identity != seen.identity || has_other_index {
            self.follow_identity(table, &local, &local, added);
        }
    }

    /// The publisher's key where only the leaf has it, or where apply needs it to find rows.
    fn wanted_primary_key<'t>(&self, table: &'t Table, like: &Table) -> Option<&'t UniqueIndex> {
        let route = self.request.publisher.route(table)?;
        let finds_rows = (route.actions.update || route.actions.delete) && table.identity == Identity::Default;
        let key = table.primary_key()?;
        ((!key.inherited || finds_rows) && !key.deferrable && self.has_columns(like, key)).then_some(key)
    }

    fn has_columns(&self, like: &Table, index: &UniqueIndex) -> bool {
        let columns = self.local.columns(like);
        index.columns.iter().all(|name| columns.iter().any(|column| column.name == *name))
    }

    fn follow_identity(&mut self, table: &Table, local: &Table, like: &Table, added: Option<UniqueIndex>) {
        let wanted =
            table.identity_index().filter(|index| table.identity == Identity::Index && self.has_columns(like, index));
        let index = wanted.map(|wanted| {
            let mut own = local.unique_indexes.iter().cloned().chain(added);
            let own = own.find(|own| own.columns == wanted.columns && !own.deferrable);
            own.unwrap_or_else(|| self.add_constraint(local, wanted, false))
        });
        self.set_identity(table, local, index.as_ref());
    }

    fn set_identity(&mut self, table: &Table, local: &Table, index: Option<&UniqueIndex>) {
        let alteration = match (table.identity, index) {
            (Identity::Index, Some(index)) if !index.identity => {
                Alteration::UseIndex { index: index.name.clone(), columns: index.columns.clone() }
            }
            (identity, _) if identity == Identity::Index || identity == local.identity => return,
            (identity, _) => Alteration::SetIdentity(identity),
        };
        self.local.alter(local, alteration);
    }

    fn add_temporal_key(&mut self, local: &Table, like: &UniqueIndex) -> UniqueIndex {
        let name = self.local.free_name(&local.name, "_pkey");
        self.local.claim_name(&name);
        self.local.alter(local, Alteration::AddTemporalKey { name: name.name.clone(), columns: like.columns.clone() });
        UniqueIndex { name: name.name, identity: false, inherited: false, ..like.clone() }
    }

    /// As a constraint, which ATTACH accepts for a parent's index of either kind.
    fn add_constraint(&mut self, local: &Table, like: &UniqueIndex, primary: bool) -> UniqueIndex {
        let name = self.local.free_name(&local.name, if primary { "_pkey" } else { "_key" });
        self.local.claim_name(&name);
        let key = UniqueIndex { name: name.name, columns: like.columns.clone(), primary, ..UniqueIndex::default() };
        self.local
            .alter(local, Alteration::AddKey { name: Some(key.name.clone()), primary, columns: key.columns.clone() });
        key
    }
}
