//! Defaults, NOT NULL, indexes and constraints that are due. Rows need none of them, so the worker makes them, once apply
//! has passed. Each is a task that stands alone, and the next pass finds it made.

use std::rc::Rc;

use itertools::Itertools;

use super::clause::{Carried, Writer};
use super::followed::{Build, FollowedColumn};
use super::objects::counterpart;
use super::planner::{Need, Planner};
use super::{Action, Alteration, Grant, Mapping, Statement, Step, Work, report, script};
use crate::model::{CheckTiming, Column, Definition, ForeignKey, IndexConstraint, Name, Object, ObjectKind, Table};
use crate::sql::identifier;

/// Holds NOT NULL while it is being validated.
const NOT_NULL_CHECK: &str = "partrep_not_null";

/// One pair of tables that something is due in.
struct Site<'s> {
    table: &'s Table,
    local: &'s Rc<Table>,
    /// Its rows are about to change, or have yet to come.
    is_filling: bool,
    /// Work on it would keep apply out for too long.
    is_large: bool,
    /// Whether it has a build, or is given one in this pass.
    is_building: bool,
}

impl Planner<'_> {
    pub(super) fn make_what_is_due(&mut self, table: &Table) {
        let root = self.request.publisher.root(table);
        let Some(mut mapping) = self.mapping(table).filter(|it| it.is_current(table) && self.is_followed(table, it))
        else {
            return;
        };
        let Some((published, local)) = table.definition.as_ref().zip(self.local.table_of(&mapping)) else { return };
        let build = self.local.server.table_map().build(table.oid);
        if !mapping.has_due() {
            build.into_iter().for_each(|_| self.local.push(Step::EndBuild { remote_oid: table.oid }));
            self.finish(table.oid, Action::Remember, &local.name, Need::Stuck);
            return;
        }
        let is_settled = !self.unsettled.contains(&table.oid)
            && !self.unsettled.contains(&root.oid)
            && self.mapping(root).is_some_and(|it| it.has_columns_of(root))
            && self.is_applying(&local);
        let own = is_settled.then(|| self.local.server.definition(&local)).flatten();
        let Some(own) = own.filter(|own| !own.is_locked && !published.is_locked) else {
            self.plan.is_incomplete = true;
            return;
        };
        let is_filling = self.request.evidence.filling.contains(&root.oid);
        let is_large = !self.request.builds_at_once && self.local.server.is_large(&local);
        let mut site = Site { table, local: &local, is_filling, is_large, is_building: false };
        match build {
            Some(Build { failure: None, .. }) => (site.is_building, self.plan.is_incomplete) = (true, true),
            Some(Build { failure: Some(error), what, .. })
                if !self.request.asked && self.is_still_due(&mapping, &what) =>
            {
                let finding = report::not_made(&local.name, &what, &error);
                self.report(finding.fix(report::retry_or_accept(self.request.subscription_name, &local.name)));
                site.is_building = true;
            }
            Some(_) => {
                self.local.push(Step::EndBuild { remote_oid: table.oid });
                self.finish(table.oid, Action::Remember, &local.name, Need::Stuck);
            }
            None => {}
        }
        self.set_defaults(&site, &mut mapping);
        for column in mapping.columns.iter().filter(|it| it.due.not_null) {
            column.own_among(&local.columns).into_iter().for_each(|own| self.set_not_null(&mut site, own));
        }
        let followed = mapping.objects.iter().flat_map(|it| &it.objects).collect_vec();
        for due in followed.iter().filter(|it| it.is_due) {
            let Some(object) = published.objects.iter().find(|it| it.oid == due.oid) else { continue };
            let taken = followed.iter().filter(|it| it.oid != due.oid).filter_map(|it| it.own.as_ref()).collect_vec();
            self.make_object(&mut site, object, counterpart(object, &own, &taken), &own);
        }
    }

    /// `what` ends with the name of a column, an index or a constraint.
    fn is_still_due(&self, mapping: &Mapping, what: &str) -> bool {
        let columns = mapping.columns.iter().filter(|it| it.due.not_null).map(|it| &it.published.name);
        let objects = mapping.objects.iter().flat_map(|it| &it.objects).filter(|it| it.is_due).map(|it| &it.name);
        columns.chain(objects).any(|name| what.ends_with(&format!(" {}", identifier(name))))
    }

    /// Whether work that reads the table's rows has to wait.
    fn waits(&mut self, site: &Site) -> bool {
        let waits_for_fill = site.is_filling && self.local.holds_rows(site.local);
        self.plan.is_incomplete |= waits_for_fill;
        waits_for_fill || site.is_large && site.is_building
    }

    fn define(&mut self, site: &Site) {
        self.local.mention(&site.local.name);
        self.mention_types();
        self.plan.again |= self.finish(site.table.oid, Action::Define, &site.local.name, Need::Passed);
    }

    fn report_refusal(&mut self, site: &Site, what: &str, cause: &str, fix: Option<Statement>) {
        let name = &site.local.name;
        let choice = Work::choice_to_accept(self.request.subscription_name, name);
        self.report(
            report::not_carried(name, &format!("{what} of {name}"), cause, false).fix([choice].into_iter().chain(fix)),
        );
    }

    fn set_defaults(&mut self, site: &Site, mapping: &mut Mapping) {
        let (local, mut columns) = (site.local, mapping.columns.clone());
        for FollowedColumn { published, due, own, .. } in &mut columns {
            let own = local.columns.iter().find(|it| own.is_some_and(|own| own.number == it.number));
            let Some(own) = own else {
                *due = Default::default();
                continue;
            };
            due.not_null &= !own.not_null;
            // An identity column has to be NOT NULL first.
            if !due.default || published.identity.is_some() && !own.not_null {
                continue;
            }
            let writer = self.writer(&local.owner, &[]);
            match self.default_changes(writer, site.table, own, published) {
                Ok(alterations) => {
                    due.default = false;
                    alterations.into_iter().for_each(|alteration| self.local.alter(local, alteration));
                }
                Err(cause) => {
                    let set = |text: &String| Alteration::SetDefault(own.name.clone(), text.clone()).on(&local.name);
                    let fix = writer.quoted(|_| published.default_text.as_ref().map(set).ok_or(String::new()));
                    self.report_refusal(site, &format!("the default of column {}", identifier(&own.name)), &cause, fix);
                }
            }
        }
        if self.local.runs_statements() {
            let schemas = self.request.publisher.sequences.iter().filter(|it| it.tables.contains(&site.table.oid));
            schemas.for_each(|sequence| self.local.mention(&sequence.name));
            self.local.remember(Mapping { columns, ..mapping.clone() });
            self.define(site);
        } else {
            self.advance(mapping, |it| it.columns = columns, Action::Remember, Need::Stuck);
        }
    }

    fn default_changes(
        &self,
        writer: Writer,
        table: &Table,
        own: &Column,
        published: &Column,
    ) -> Carried<Vec<Alteration>> {
        let (name, mut alterations) = (|| own.name.clone(), Vec::new());
        if own.identity.is_some() && published.identity.is_none() {
            alterations.push(Alteration::DropIdentity(name()));
        }
        if own.default_text != published.default_text {
            alterations.push(match &published.default_text {
                Some(text) => Alteration::SetDefault(name(), writer.expression(text)?),
                None => Alteration::DropDefault(name()),
            });
        }
        let Some(generated) = published.identity.filter(|&it| own.identity != Some(it)) else { return Ok(alterations) };
        let owner = Some((table.oid, published.name.clone()));
        let sequence = self.request.publisher.sequences.iter().find(|it| it.is_identity && it.owned_by == owner);
        let sequence = sequence.map(|it| (self.local.free_name(&it.name, ""), it.options));
        alterations.push(match own.identity {
            Some(_) => Alteration::SetGenerated(name(), generated),
            None => Alteration::AddIdentity(name(), generated, sequence),
        });
        Ok(alterations)
    }

    fn set_not_null(&mut self, site: &mut Site, own: &Column) {
        if own.not_null || self.waits(site) {
            return;
        }
        let (table, set) = (&site.local.name, Alteration::SetNotNull(own.name.clone()));
        if !site.is_large {
            self.local.alter(site.local, set);
            return self.define(site);
        }
        let (name, definition) =
            (NOT_NULL_CHECK.to_owned(), format!("CHECK ({} IS DISTINCT FROM NULL)", identifier(&own.name)));
        let drop = Alteration::DropAnyConstraint(name.clone()).on(table);
        let transactions = vec![
            vec![Alteration::AddNamedConstraint { name: name.clone(), definition, valid: false }.on(table)],
            vec![Alteration::Validate(name).on(table)],
            vec![set.on(table), drop.clone()],
        ];
        self.build(site, format!("NOT NULL on column {}", identifier(&own.name)), Vec::new(), transactions, vec![drop]);
    }

    fn build(
        &mut self,
        site: &mut Site,
        what: String,
        indexes: Vec<Statement>,
        transactions: Vec<Vec<Statement>>,
        undo: Vec<Statement>,
    ) {
        site.is_building = true;
        self.local.push(Step::Build(Box::new(Build {
            remote_oid: site.table.oid,
            local: (site.local.oid, site.local.name.clone()),
            owner: site.local.owner.clone(),
            what,
            indexes: indexes.iter().map(Statement::to_string).collect(),
            transactions: transactions.iter().map(|it| script(it)).collect(),
            undo: script(&undo),
            failure: None,
        })));
        self.plan.is_incomplete = true;
        self.finish(site.table.oid, Action::Build, &site.local.name, Need::Passed);
    }

    /// `begun` is the local one, if that is not yet valid or not yet a constraint.
    fn make_object(&mut self, site: &mut Site, published: &Object, begun: Option<&Object>, own: &Definition) {
        let (local, what) = (site.local, format!("{} {}", published.noun(), identifier(&published.name)));
        let columns = self.local.columns(local);
        let lacks_columns = self
            .request
            .publisher
            .root(site.table)
            .columns
            .iter()
            .any(|it| columns.iter().all(|own| own.name != it.name));
        let is_here = |name: &String| columns.iter().any(|own| own.name == *name);
        let has_own_key =
            published.is_primary_key() && begun.is_none() && own.objects.iter().any(Object::is_primary_key);
        if has_own_key || !published.columns.iter().all(is_here) || self.waits(site) {
            return;
        }
        let Some(object) = self.with_local_reference(site, published) else { return };
        let writer = self.writer(&local.owner, &columns);
        let write = |writer: Writer| writer.object(&local.name, &object.name, &object, object.valid);
        let outcome = match (&object.kind, begun) {
            (ObjectKind::Index(_), _) => self.make_index(site, writer, &object, begun),
            (_, Some(begun)) => return self.validate(site, what, &begun.name),
            (_, None) => self.make_constraint(site, writer, &object, &what),
        };
        // An expression may read a column that is not published.
        if let Err(cause) = outcome {
            self.local.discard();
            if !lacks_columns {
                self.report_refusal(site, &what, &cause, writer.quoted(write));
            }
        }
    }

    /// A foreign key is made only if all the rows that it references come here, and have come. It is the same for
    /// a constraint that older rows may break.
    fn with_local_reference(&mut self, site: &Site, object: &Object) -> Option<Object> {
        let (forest, filling) = (self.request.publisher, &self.request.evidence.filling);
        let Some(key) = object.foreign_key() else {
            self.plan.is_incomplete |= site.is_filling && !object.valid;
            return (object.valid || !site.is_filling).then(|| object.clone());
        };
        let table = forest.table(key.table)?;
        forest
            .route(table)
            .filter(|route| route.actions.insert && route.actions.update && route.copy_filters().is_empty())?;
        let local = self.mapping(table).and_then(|it| self.local.table_of(&it));
        let has_key = |local: &Rc<Table>| {
            local.unique_indexes.iter().any(|it| it.columns.iter().sorted().eq(key.columns.iter().sorted()))
        };
        let root = forest.root(table).oid;
        let is_ready = !site.is_filling && !filling.contains(&root) && !self.unsettled.contains(&root);
        let is_coming =
            local.as_ref().is_none_or(|it| !has_key(it)) && self.mapping(table).is_none_or(|it| it.has_due());
        let Some(local) = local.filter(|local| is_ready && !is_coming && self.is_applying(local)) else {
            self.plan.is_incomplete = true;
            return None;
        };
        let kind = ObjectKind::ForeignKey(ForeignKey { table: local.oid, name: local.name.clone(), ..key.clone() });
        Some(Object { kind, ..object.clone() })
    }

    fn validate(&mut self, site: &mut Site, what: String, name: &str) {
        let validate = Alteration::Validate(name.to_owned());
        if site.is_large {
            return self.build(site, what, Vec::new(), vec![vec![validate.on(&site.local.name)]], Vec::new());
        }
        self.local.alter(site.local, validate);
        self.define(site);
    }

    fn make_constraint(&mut self, site: &mut Site, writer: Writer, object: &Object, what: &str) -> Carried<()> {
        let (local, name) = (site.local, &object.name);
        let referenced = object.foreign_key().and_then(|key| self.local.table(key.table));
        // Before PostgreSQL 18, a partitioned table can only take over the validated foreign keys of its leaves.
        let by_leaf = referenced.is_some() && local.is_partitioned();
        let add = writer.object(&local.name, name, object, by_leaf || object.valid && !site.is_large)?;
        if by_leaf && site.is_large {
            let (mut transactions, mut undo) = (Vec::new(), Vec::new());
            for leaf in self.local.leaves(local) {
                transactions.push(vec![writer.object(&leaf.name, name, object, false)?]);
                transactions.push(vec![Alteration::Validate(name.clone()).on(&leaf.name)]);
                undo.push(Alteration::DropAnyConstraint(name.clone()).on(&leaf.name));
            }
            transactions.push(vec![add]);
            self.build(site, what.to_owned(), Vec::new(), transactions, undo);
            return Ok(());
        }
        let add = self.steps_of(|planner| planner.local.run_as(&local.owner, add));
        let mut ways = vec![add.clone()];
        if let Some(Table { name: table, owner, .. }) = referenced.as_deref() {
            self.local.mention(table);
            if *owner != local.owner {
                let right = Grant {
                    privilege: "REFERENCES".to_owned(),
                    grantee: Some(local.owner.clone()),
                    ..Grant::default()
                };
                let lend = self.steps_of(|planner| planner.local.run_as(owner, Statement::Grant(table.clone(), right)));
                let take_back = Statement::RevokeReferences(table.clone(), local.owner.clone());
                ways.push([lend, add, self.steps_of(|planner| planner.local.run_as(owner, take_back))].concat());
            }
        }
        self.local.push(Step::FirstOf(ways));
        self.define(site);
        Ok(())
    }

    fn make_index(&mut self, site: &mut Site, writer: Writer, object: &Object, begun: Option<&Object>) -> Carried<()> {
        let (local, Some(index)) = (site.local, object.index()) else { return Ok(()) };
        let (table, definition) = (&local.name, writer.index(index, None));
        let promote = |table: &Name, name: &str, kind, timing: CheckTiming| {
            Alteration::PromoteIndex { name: name.to_owned(), kind, index: name.to_owned(), timing }.on(table)
        };
        let name = match begun {
            Some(begun) if begun.valid && !local.is_partitioned() && index.constraint.is_some() => {
                index
                    .constraint
                    .into_iter()
                    .for_each(|kind| self.local.run_as(&local.owner, promote(table, &begun.name, kind, index.timing)));
                self.define(site);
                return Ok(());
            }
            Some(begun) => {
                self.local.run_as(&local.owner, Statement::DropIndex(Name::new(&table.schema, &begun.name)));
                begun.name.clone()
            }
            None => self.index_name(&table.schema, &object.name),
        };
        let whole = writer.object(table, &name, object, true)?;
        if !site.is_large || index.temporal || index.constraint == Some(IndexConstraint::Exclusion) {
            self.local.run_with_schema(&local.owner, &table.schema, whole);
            self.define(site);
            return Ok(());
        }
        // A partitioned index takes over the indexes of its leaves.
        let (definition, (mut indexes, mut last, mut undo)) = (definition?, <(Vec<_>, Vec<_>, Vec<_>)>::default());
        for leaf in
            self.local.leaves(local).iter().filter(|leaf| !self.has_index_like(leaf, local, object)).collect_vec()
        {
            let suffix =
                format!("_{}_{}", object.columns.join("_"), if index.constraint.is_some() { "key" } else { "idx" });
            let suffix = if object.is_primary_key() || suffix.len() > 40 { "_pkey".to_owned() } else { suffix };
            let name = if leaf.oid == local.oid {
                Name::new(&table.schema, &name)
            } else {
                self.local.free_name(&leaf.name, &suffix)
            };
            self.local.claim_name(&name);
            let (unique, definition) = (index.unique, definition.clone());
            indexes.push(Statement::CreateNamedIndex {
                name: name.name.clone(),
                table: leaf.name.clone(),
                unique,
                definition,
                gently: true,
            });
            last.extend(index.constraint.map(|kind| promote(&leaf.name, &name.name, kind, index.timing)));
            undo.push(Statement::DropIndex(name));
        }
        last.extend(local.is_partitioned().then_some(whole));
        let what = format!("{} {}", object.noun(), identifier(&object.name));
        self.build(site, what, indexes, Vec::from_iter((!last.is_empty()).then_some(last)), undo);
        Ok(())
    }

    fn has_index_like(&self, leaf: &Table, top: &Table, index: &Object) -> bool {
        let serves =
            |it: &Object| it.valid && !it.inherited && it.is_like(index) && it.is_constraint() >= index.is_constraint();
        leaf.oid != top.oid && self.local.server.definition(leaf).is_some_and(|own| own.objects.iter().any(serves))
    }
}
