//! Making a partition: `CREATE TABLE (LIKE parent)`, then `ATTACH`, which lets the parent be read
//! and written meanwhile.

use std::rc::Rc;

use super::level::Level;
use super::walk::bound_of;
use super::{Action, Need, Op, Planner, Template};
use crate::finding::{Finding, Severity};
use crate::follow::{Place, Record, Work};
use crate::model::{Kind, Name, Table};
use crate::sql::{identifier, identifiers};

const INHERITED: &str =
    "INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING GENERATED INCLUDING STORAGE INCLUDING COMPRESSION";

impl<'a> Planner<'a> {
    /// Makes the table with all below it, and attaches it last, when every row has a place in it.
    /// `missed` says that some of its rows have already gone by.
    pub(super) fn create(&mut self, top: &'a Table, level: &Level, missed: bool) -> Result<Need, Box<Finding>> {
        let forest = self.request.publisher;
        let (like, staged) = (&level.parent, self.must_stage(top, level));
        let template = self.local.server.template(&self.local.root(like)).unwrap_or_default();
        self.local.mention(&like.name);
        let mut need = Need::Nothing;
        let mut tables = forest.subtree(top);
        tables.retain(|table| table.kind != Kind::Foreign && (table.oid == top.oid || forest.route(table).is_some()));
        for &table in &tables {
            let freeing = self.free_up(table)?;
            need = need.max(freeing);
            self.create_table(table, like, &template)?;
            let has_primary_key = self.give_keys(table, like, staged);
            if !table.is_partitioned() {
                for statement in template.statements(&table.name, has_primary_key) {
                    self.local.run_as(&like.owner, statement);
                }
            }
            if let Some(parent) = table.parent.and_then(|parent| forest.table(parent)).filter(|_| table.oid != top.oid)
            {
                self.local.run_as(&like.owner, attach_statement(&parent.name, &table.name, table));
            }
            // Changes that came under a name that another table had went into that one.
            let missed = missed || self.record(table).is_some() || freeing > Need::Nothing && self.is_target(table);
            self.receive(table, None, missed, false);
        }
        let place = self.attach(top, &top.name, level);
        for table in tables {
            let record = self.new_record(table, None, if table.oid == top.oid { place } else { Place::Mirrored });
            self.local.store(record, Some(table.name.clone()));
        }
        Ok(need)
    }

    fn create_table(&mut self, table: &Table, like: &Rc<Table>, template: &Template) -> Result<(), Box<Finding>> {
        let root = self.local.root(like);
        let mut statement = like_statement(&table.name, like);
        if let Some(key) = &table.key {
            let definition = key.definition().or_else(|| self.local.server.key_definition(&root, key)).ok_or_else(|| {
                let consequence = format!(
                    "Partition {} has to be made by hand, because no table of this tree has its key expression yet.",
                    table.name
                );
                Finding::new(Severity::Error, "missing_leaf", &table.name, consequence).sides(format!("{} PARTITION BY {key}", bound_of(table)), "nothing")
            })?;
            statement = format!("{statement} PARTITION BY {definition}");
        } else {
            statement.push_str(&template.storage_clause());
        }
        if let Some(tablespace) = template.tablespace.as_ref().or(like.tablespace.as_ref()) {
            statement = format!("{statement} TABLESPACE {}", identifier(tablespace));
        }
        let runs_code = table.key.as_ref().is_some_and(|key| key.expressions.is_some());
        self.create_for(&like.owner, &table.name, statement, runs_code);
        Ok(())
    }

    /// A plain table with the columns of a tree.
    pub(super) fn create_like(&mut self, name: &Name, like: &Table) {
        self.local.mention(&like.name);
        self.create_for(&like.owner, name, like_statement(name, like), false);
    }

    /// The owner of a tree must own its partitions, yet may have no rights on their schema. A key
    /// expression is evaluated at creation, so it never runs with the rights of another.
    fn create_for(&mut self, owner: &str, name: &Name, statement: String, runs_code: bool) {
        self.local.ensure_schema(&name.schema);
        if runs_code || self.local.server.may_create(owner, &name.schema) {
            self.local.run_as(owner, statement);
        } else {
            self.local.run(statement);
            self.local.run(format!("ALTER TABLE {name} OWNER TO {}", identifier(owner)));
        }
        self.local.claim_name(name);
    }

    /// Changes still queued under the DEFAULT's own name would break its new constraint.
    fn must_stage(&self, table: &Table, level: &Level) -> bool {
        let unused = table.parent.is_some_and(|parent| self.request.evidence.unused_defaults.contains(&parent));
        let receives = |default: Rc<Table>| self.local.subtree(&default).iter().any(|leaf| self.is_registered(leaf));
        !unused && !self.allows(Need::Passed, table.oid) && level.default_partition(&self.local).is_some_and(receives)
    }

    /// Attaches the local table of this name, or leaves it staged.
    pub(super) fn attach(&mut self, table: &Table, name: &Name, level: &Level) -> Place {
        if self.must_stage(table, level) {
            return Place::Staged;
        }
        self.attach_now(table, name, level);
        Place::Mirrored
    }

    pub(super) fn attach_staged(&mut self, table: &Table, record: Record, level: &Level) -> Record {
        let Some(local) = self.local.table_of(&record).filter(|_| record.place == Place::Staged) else { return record };
        self.attach_now(table, &local.name, level);
        let attached = Record { place: Place::Mirrored, ..record.clone() };
        self.local.remember(attached.clone());
        if self.finish(table.oid, Action::Attach, &local.name, Need::Passed) { attached } else { record }
    }

    /// Rows in the DEFAULT are deleted, then inserted after the attach: in any other order a
    /// subscriber of this server would lose them.
    fn attach_now(&mut self, table: &Table, name: &Name, level: &Level) {
        let Table { name: parent, owner, .. } = &*level.parent;
        self.local.mention(parent);
        let attach = attach_statement(parent, name, table);
        if table.is_default() {
            self.local.note_default(&level.parent);
        }
        let default = level.default_partition(&self.local).zip(table.bound.as_ref());
        let Some(condition) =
            default.and_then(|(default, bound)| self.local.server.stranded_rows(&level.parent, &default, bound))
        else {
            return self.local.run_as(owner, attach);
        };
        let columns = self.local.server.columns(&level.parent);
        let columns = identifiers(columns.iter().filter(|column| !column.generated).map(|column| &column.name));
        let held = self.local.free_name(name, "_moving");
        self.local.run_as(owner, format!("LOCK TABLE ONLY {parent} IN SHARE ROW EXCLUSIVE MODE"));
        self.create_for(
            owner,
            &held,
            format!("CREATE UNLOGGED TABLE {held} AS SELECT {columns} FROM ONLY {parent} WITH NO DATA"),
            false,
        );
        for statement in [
            format!(
                "WITH moved AS (DELETE FROM {parent} WHERE {condition} RETURNING {columns}) INSERT INTO {held} SELECT * FROM moved"
            ),
            attach,
            format!("INSERT INTO {parent} ({columns}) OVERRIDING SYSTEM VALUE SELECT * FROM {held}"),
            format!("DROP TABLE {held}"),
        ] {
            self.local.run_as(owner, statement);
        }
    }

    /// Registers the table where its name is sent, and queues it for filling unless it has missed
    /// nothing. `local` is `None` for a table that is being made, or whose rows have none of their
    /// own. `trusted` says that it is right if its changes have been applied.
    pub(super) fn receive(&mut self, table: &Table, local: Option<&Rc<Table>>, missed: bool, trusted: bool) {
        // An event that finds it empty settles whatever went before.
        let complete =
            (!missed || self.in_stream() && local.is_none()) && self.request.evidence.complete.contains(&table.oid);
        let fill = Work::Fill { delete_extra: false };
        if self.is_target(table) && !local.is_some_and(|local| self.is_registered(local)) {
            // Until now apply has skipped the changes of an existing table, and stopped at those of a missing one.
            let complete = complete && (local.is_none() || self.in_stream());
            let copy =
                !complete && self.request.native_copy && local.is_none_or(|local| !self.local.server.holds_rows(local));
            match local {
                Some(local) => self.local.register(local, self.request.subscription, copy),
                None => self.local.push(Op::Register { table: table.name.clone(), copy }),
            }
            if !complete && !copy {
                self.local.queue(table, fill);
            }
        } else if table.logs_rows()
            && self.is_published(table)
            && !complete
            && (missed || !trusted)
            && !self.awaits_copy(table)
        {
            self.local.queue(table, fill);
        }
    }

    /// Whether PostgreSQL has yet to start its copy of the table that these rows are sent as.
    fn awaits_copy(&self, table: &Table) -> bool {
        let forest = self.request.publisher;
        let target = forest.route(table).and_then(|route| self.local.table_named(&forest.table(route.target)?.name));
        target.is_some_and(|target| target.registration(self.request.subscription).is_some_and(|own| own.state == 'i'))
    }
}

fn like_statement(name: &Name, like: &Table) -> String {
    format!("CREATE TABLE {name} (LIKE {} {INHERITED})", like.name)
}

fn attach_statement(parent: &Name, name: &Name, table: &Table) -> String {
    format!("ALTER TABLE {parent} ATTACH PARTITION {name} {}", bound_of(table))
}
