//! A root or a plain table that the subscriber lacks, and one that the publisher has attached to a tree.

use std::rc::Rc;

use itertools::Itertools;

use super::clause::{Carried, Wanted, Writer, generation};
use super::followed::FollowedColumn;
use super::planner::{Need, Planner};
use super::{Action, Alteration, Keys, Mapping, Place, Statement, report};
use crate::model::babelfish::bracket;
use crate::model::{Column, ObjectKind, Table, types};
use crate::sql::identifier;

impl Planner<'_> {
    /// `local` is the table that has its name or its mapping.
    pub(super) fn should_create(&self, root: &Table, mapping: Option<&Mapping>, local: Option<&Rc<Table>>) -> bool {
        let forest = self.request.publisher;
        let is_vacant = match local {
            // One that was dropped here comes back only if a person asks.
            None => mapping.is_none_or(|it| self.request.asked || !it.published && it.local.is_none()),
            Some(local) => {
                let holder = self.local.mapping_of_local(local.oid).filter(|it| it.remote_oid != root.oid);
                holder.is_some_and(|it| it.place != Place::NotMirrored || it.parent.is_none()) && !self.is_shared(local)
            }
        };
        // A subscriber may keep published leaves as tables of their own, and then needs no root.
        let is_kept_alone = |table: &Table| {
            let local = self.local.table_named(&table.name).filter(|_| table.oid != root.oid && self.is_target(table));
            local.is_some_and(|local| {
                self.local
                    .mapping_of_local(local.oid)
                    .is_none_or(|it| it.parent.is_some() && it.place == Place::NotMirrored)
            })
        };
        is_vacant && !self.request.previews && !root.columns.is_empty() && {
            let tables = forest.subtree(root);
            tables.iter().any(|table| self.is_published(table)) && !tables.into_iter().any(is_kept_alone)
        }
    }

    /// With its columns alone. The next pass gives it its keys and partitions, and the worker the rest.
    pub(super) fn create_root(&mut self, root: &Table) {
        let need = if self.request.asked { Need::Nothing } else { self.need_for_shape(root) };
        let mut wanted = self.wanted_columns(root);
        if !self.supply_types(root, &wanted.iter().map(|it| it.column).collect_vec(), need) {
            return;
        }
        let owner = self.local.server.owner_for(&root.owner);
        let writer = self.writer(&owner, &root.columns);
        let is_carried = |it: &Wanted| generation(root, it).is_some() && writer.wanted_column(root, it).is_ok();
        wanted.retain(|it| it.is_sent || types::is_row_version(&it.column.type_name) || is_carried(it));
        let write = |writer: Writer| -> Carried<_> {
            let columns = wanted.iter().map(|it| writer.wanted_column(root, it)).try_collect()?;
            Ok((columns, root.key.as_ref().map(|key| writer.key(key)).transpose()?))
        };
        let create = |name, (columns, partition_by)| Statement::CreateTable { name, columns, key: None, partition_by };
        if let Some(database) = self.missing_database(root) {
            let cause = format!("its T-SQL database {}, which does not exist here", bracket(database));
            let advice = Statement::Comment(format!("In T-SQL, run: CREATE DATABASE {}", bracket(database)));
            return self
                .report(report::not_carried(&root.name, &format!("table {}", root.name), &cause, true).fix([advice]));
        }
        let extension = root.definition.as_ref().and_then(|it| it.extension.as_ref());
        let parts = match extension {
            Some(extension) => Err(format!("its place in extension {}", identifier(extension))),
            None => self.check_schema(&root.name).and_then(|()| write(writer)),
        };
        let parts = match parts {
            Ok(parts) => parts,
            Err(cause) => {
                let fix = writer.quoted(|writer| match extension {
                    Some(name) => {
                        Ok(Statement::CreateExtension { name: name.clone(), schema: root.name.schema.clone() })
                    }
                    None => Ok(create(root.name.clone(), write(writer)?)),
                });
                return self
                    .report(report::not_carried(&root.name, &format!("table {}", root.name), &cause, true).fix(fix));
            }
        };
        let freeing = match self.free_up(root) {
            Ok(freeing) => freeing,
            Err(obstacle) => return self.report(*obstacle),
        };
        self.mention_types();
        let lacks_schema = !self.local.server.has_schema(&root.name.schema);
        self.local.create_for(&owner, &root.name, |name| create(name, parts));
        if lacks_schema && owner != self.local.server.subscription_owner() {
            self.local.run(Statement::GrantUsage { schema: root.name.schema.clone(), to: owner });
        }
        // Its rows may have gone to the table that had its name.
        let missed = self.mapping(root).is_some() || freeing > Need::Nothing && !self.as_met.contains_key(&root.oid);
        if self.is_target(root) {
            self.receive(root, None, missed, false);
        }
        let followed = |it: &Wanted| FollowedColumn {
            generation: generation(root, it).cloned(),
            ..FollowedColumn::made(it.column, it.is_sent)
        };
        let made = self.made_mapping(root, Place::Mirrored);
        let mapping =
            Mapping { keys: Keys::default(), columns: wanted.iter().map(followed).collect(), unchecked: false, ..made };
        self.local.store(mapping, Some(root.name.clone()));
        let need = if freeing > Need::Nothing && !self.as_met.contains_key(&root.oid) { Need::Passed } else { need };
        self.finish(root.oid, Action::Create, &root.name, need);
        self.note_unsettled(root.oid, need);
    }

    /// Babelfish could not create it once we had made one of its schemas. Its role and its first schema are `<database>_dbo`.
    fn missing_database<'t>(&self, root: &'t Table) -> Option<&'t str> {
        let database = [&root.owner, &root.name.schema].into_iter().find_map(|name| name.strip_suffix("_dbo"))?;
        let is_missing =
            root.name.schema.starts_with(database) && !self.local.server.has_schema(&format!("{database}_dbo"));
        (is_missing && self.local.server.type_name("sys.sql_variant").is_some()).then_some(database)
    }

    /// Whether we have made it, and nothing would be lost with it.
    pub(super) fn is_disposable(&self, mapping: &Mapping, local: &Rc<Table>) -> bool {
        mapping.made
            && mapping.parent.is_none()
            && local.parent.is_none()
            && !local.is_partitioned()
            && !self.local.is_shared(local)
            && !self.local.holds_rows(local)
            && !self.local.server.has_dependents(local)
    }

    pub(super) fn dispose_of(&mut self, local: &Rc<Table>) {
        self.local.mention(&local.name);
        self.local.alter(local, Alteration::RequireEmpty);
        self.local.drop_table(local);
    }

    /// Whether `fit_to_parent` is all that the table needs to be attached.
    pub(super) fn can_fit(&self, loose: &Table, parent: &Table) -> bool {
        let (own, theirs) = (self.local.columns(loose), self.local.columns(parent));
        let shape = |it: &Column| (it.name.clone(), it.type_name.clone(), it.collation.clone(), it.generated);
        let is_in = |column: &Column, columns: &[Column]| columns.iter().any(|it| shape(it) == shape(column));
        own.iter().all(|column| is_in(column, &theirs)) && theirs.iter().all(|it| !it.generated || is_in(it, &own))
    }

    /// Gives a table that was followed by itself what its new parent has here. All this SQL is this server's.
    pub(super) fn fit_to_parent(&mut self, loose: &Table, parent: &Table) {
        if loose.owner != parent.owner {
            self.local.run(Alteration::SetOwner(parent.owner.clone()).on(&loose.name));
        }
        let (own, mut alterations) = (self.local.columns(loose), Vec::new());
        for column in self.local.columns(parent) {
            let own = own.iter().find(|own| own.name == column.name);
            if own.is_none() {
                alterations.extend(self.local.new_column(&column).map(|new| {
                    Alteration::AddOwnColumn(
                        new,
                        column.default_text.clone().filter(|it| !it.contains("sys.sql_variant")),
                    )
                }));
            }
            if column.not_null && !own.is_some_and(|own| own.not_null) {
                alterations.push(Alteration::SetNotNull(column.name));
            }
        }
        if let Some((own, theirs)) = self.local.server.definition(loose).zip(self.local.server.definition(parent)) {
            for check in theirs.objects.iter().filter(|it| own.object_named(&it.name).is_none()) {
                if let ObjectKind::Check { expression, .. } = &check.kind {
                    let (name, definition) = (check.name.clone(), format!("CHECK ({expression})"));
                    alterations.push(Alteration::AddNamedConstraint { name, definition, valid: check.valid });
                }
            }
        }
        alterations.into_iter().for_each(|alteration| self.local.run_as(&parent.owner, alteration.on(&loose.name)));
    }
}
