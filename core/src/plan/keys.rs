//! A table's primary key and replica identity. A leaf does not always get them from its parent.

use std::rc::Rc;

use itertools::Itertools;

use super::planner::{Need, Planner};
use super::{Action, Alteration, Cause, Keys, Mapping, Statement, Step};
use crate::model::{CheckTiming, Identity, IndexConstraint, Name, Table, UniqueIndex};
use crate::sql::{identifier, identifiers};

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
        let is_temporal = |key: &UniqueIndex| key.temporal && parent.primary_key().is_some();
        let added = primary_key
            .map(|key| self.add_key(table, &made, &UniqueIndex { temporal: is_temporal(key), ..key.clone() }, true));
        self.follow_identity(table, &made, parent, added);
        primary_key.or(parent.primary_key()).is_some()
    }

    pub(super) fn follow_root_keys(&mut self, root: &Table, local: &Rc<Table>, mapping: &mut Mapping) {
        let now = Keys::of(root);
        // An outline has no columns, and the keys of the mapping.
        if mapping.keys == now || self.unsettled.contains(&root.oid) || !mapping.has_columns_of(root) {
            return;
        }
        let need = if mapping.made && self.request.asked { Need::Nothing } else { self.need_for_shape(root) };
        if let Some(outdated) = mapping.keys.primary_key.clone().filter(|key| now.primary_key.as_ref() != Some(key)) {
            self.release_foreign_keys(local, Some(&outdated), mapping, need);
        }
        let steps = self.steps_of(|planner| planner.follow_keys(root, local, &mapping.keys));
        let is_altered = !steps.is_empty();
        let mut ways = vec![steps.clone()];
        match now.identity_columns.as_ref().filter(|_| self.finds_rows(root)) {
            // Older rows may not have their values yet. Those that break the key make way, and are filled in again.
            Some(key) if self.may_replace_rows(root, local) => {
                let (from, list, only) = (local.name.clone(), identifiers(key), !local.is_partitioned());
                let nulls = key.iter().map(|name| format!("{} IS NULL", identifier(name))).join(" OR ");
                let condition =
                    format!("{nulls} OR ({list}) IN (SELECT {list} FROM {from} GROUP BY {list} HAVING count(*) > 1)");
                let make_way = self.steps_of(|planner| {
                    planner.keep_copy(local);
                    planner.local.run_as(&local.owner, Statement::DeleteRows { from, only, condition });
                    planner.local.doubt(root, Cause::RewrittenKey);
                });
                ways.push([make_way, steps].concat());
            }
            Some(_) => {}
            None => ways.push(self.steps_of(|planner| {
                let without_key = Table { unique_indexes: Vec::new(), ..root.clone() };
                planner.follow_keys(&without_key, local, &mapping.keys);
            })),
        }
        if is_altered {
            self.cancel_build(root);
            self.local.push(Step::FirstOf(ways));
            self.note_unsettled(root.oid, need);
        }
        self.advance(
            mapping,
            |it| it.keys = now,
            if is_altered { Action::SetIdentity } else { Action::Remember },
            need,
        );
    }

    fn finds_rows(&self, table: &Table) -> bool {
        self.request.publisher.route_within(table).is_some_and(|route| route.actions.update || route.actions.delete)
    }

    /// For an existing table, which takes over what has changed on the publisher since `seen`.
    pub(super) fn follow_keys(&mut self, table: &Table, local: &Rc<Table>, seen: &Keys) {
        let now = Keys::of(table);
        let mut local = local.clone();
        let mut added = None;
        // A key may have been put off for as long as apply did not need it.
        let is_needed_now =
            now.identity == Identity::Default && seen.identity != Identity::Default && local.primary_key().is_none();
        if now.primary_key != seen.primary_key || is_needed_now {
            let outdated =
                local.primary_key().filter(|own| !own.inherited && Some(&own.columns) == seen.primary_key.as_ref());
            if let Some(own) = outdated {
                self.local.alter(&local, Alteration::DropConstraint(own.name.clone()));
                self.local.free(&Name::new(&local.name.schema, &own.name));
                Rc::make_mut(&mut local).unique_indexes.retain(|index| !index.primary);
            }
            let wanted = self.wanted_primary_key(table, &local).filter(|_| local.primary_key().is_none());
            added = wanted.map(|key| self.add_key(table, &local, &self.as_made_here(table, key), true));
        }
        let has_other_index = now.identity == Identity::Index && now.identity_columns != seen.identity_columns;
        if now.identity != seen.identity || has_other_index {
            self.follow_identity(table, &local, &local, added);
        }
    }

    /// The publisher's key where only the leaf has it, or where apply needs it to find rows.
    fn wanted_primary_key<'t>(&self, table: &'t Table, like: &Table) -> Option<&'t UniqueIndex> {
        self.request.publisher.route_within(table)?;
        let finds_rows = self.finds_rows(table) && table.identity == Identity::Default;
        let key = table.primary_key()?;
        ((!key.inherited || finds_rows) && !key.deferrable && self.has_columns(table, like, key)).then_some(key)
    }

    fn has_columns(&self, table: &Table, like: &Table, index: &UniqueIndex) -> bool {
        let columns = self.local.columns(like);
        // A tree can only have a key that holds the columns it is partitioned by.
        let fits = table.parent.is_some() || like.key_columns().all(|it| index.columns.iter().contains(&it.to_owned()));

        fits && index.columns.iter().all(|name| columns.iter().any(|column| column.name == *name))
    }

    fn follow_identity(&mut self, table: &Table, local: &Table, like: &Table, added: Option<UniqueIndex>) {
        let wanted = table
            .identity_index()
            .filter(|index| table.identity == Identity::Index && self.has_columns(table, like, index));
        let index = wanted.map(|wanted| {
            let mut own = local.unique_indexes.iter().cloned().chain(added);
            let own = own.find(|own| own.columns == wanted.columns && !own.deferrable);
            own.unwrap_or_else(|| self.add_key(table, local, &self.as_made_here(table, wanted), false))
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

    /// A plain key finds the rows too, and on any version.
    fn as_made_here(&self, table: &Table, key: &UniqueIndex) -> UniqueIndex {
        UniqueIndex {
            temporal: key.temporal && table.parent.is_none() && self.local.server.version() >= 180000,
            ..key.clone()
        }
    }

    /// On a partition it is a constraint, which ATTACH accepts for a parent's index of either kind.
    fn add_key(&mut self, table: &Table, local: &Table, like: &UniqueIndex, primary: bool) -> UniqueIndex {
        let (schema, columns) = (&local.name.schema, like.columns.clone());
        let published =
            table.definition.as_ref().filter(|_| table.parent.is_none()).and_then(|it| it.object_named(&like.name));
        // The publisher has made its key of an index that is here already.
        let followed = self.mapping(table).and_then(|it| it.objects).into_iter().flat_map(|it| it.objects);
        let index =
            followed.into_iter().find(|it| published.is_some_and(|now| now.oid == it.oid)).and_then(|it| it.own);
        let is_bare = |name: &String| {
            self.local
                .server
                .definition(local)
                .is_some_and(|own| own.object_named(name).is_some_and(|it| it.valid && !it.is_constraint()))
        };
        let index = index.filter(|index| primary && !local.is_partitioned() && is_bare(index));
        let name = match &index {
            Some(index) if *index == like.name => index.clone(),
            _ if table.parent.is_none() && !like.name.is_empty() => self.index_name(schema, &like.name),
            _ => self.local.free_name(&local.name, if primary { "_pkey" } else { "_key" }).name,
        };
        self.local.claim_name(&Name::new(schema, &name));
        let writer = self.writer(&local.owner, &local.columns);
        let as_published = published
            .filter(|it| it.is_primary_key() == primary && it.index().is_some_and(|it| it.temporal == like.temporal));
        let statement = match (index, as_published.and_then(|it| writer.object(&local.name, &name, it, true).ok())) {
            (Some(index), _) => {
                let (kind, timing) = (IndexConstraint::Primary, CheckTiming::Immediate);
                Alteration::PromoteIndex { name: name.clone(), kind, index, timing }.on(&local.name)
            }
            (None, Some(statement)) => statement,
            (None, None) if like.temporal && primary => {
                Alteration::AddTemporalKey { name: name.clone(), columns: columns.clone() }.on(&local.name)
            }
            (None, None) => {
                Alteration::AddKey { name: Some(name.clone()), primary, columns: columns.clone() }.on(&local.name)
            }
        };
        self.local.run_with_schema(&local.owner, schema, statement);
        UniqueIndex { name, columns, primary, temporal: like.temporal, ..UniqueIndex::default() }
    }
}
