//! Making a partition: `CREATE TABLE (LIKE parent)`, then `ATTACH`, which lets the parent be read
//! and written meanwhile.

use std::rc::Rc;

use xxhash_rust::xxh3::xxh3_64;

use super::level::Level;
use super::walk::bound_of;
use super::{Action, Need, Op, Planner, Template, Timing};
use crate::follow::{Place, Record, Work};
use crate::model::{Kind, Name, Table};
use crate::plan::finding::{Finding, Severity};
use crate::sql::{identifier, identifiers};

/// One transaction can lock only so many.
const MOST_TABLES_AT_ONCE: usize = 200;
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
        // A large level comes empty, and its partitions in later passes, unless it has rows to take over.
        let in_passes = matches!(self.request.timing, Timing::Catalog { .. }) && !missed;
        if in_passes && tables.len() > MOST_TABLES_AT_ONCE && level.default_partition(&self.local).is_none() {
            tables.truncate(1);
        }
        for &table in &tables {
            need = need.max(self.supersede(table));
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
        let mut definition = like_clause(like);
        if let Some(key) = &table.key {
            let by = key.definition().or_else(|| self.local.server.key_definition(&root, key)).ok_or_else(|| {
                let consequence = format!(
                    "Partition {} has to be made by hand, because no table of this tree has its key expression yet.",
                    table.name
                );
                Finding::new(Severity::Error, "missing_leaf", &table.name, consequence)
                    .sides(format!("{} PARTITION BY {key}", bound_of(table)), "nothing")
            })?;
            definition = format!("{definition} PARTITION BY {by}");
        } else {
            definition.push_str(&template.storage_clause());
        }
        if let Some(tablespace) = template.tablespace.as_ref().or(like.tablespace.as_ref()) {
            definition = format!("{definition} TABLESPACE {}", identifier(tablespace));
        }
        self.create_for(&like.owner, "TABLE", &table.name, &definition);
        Ok(())
    }

    /// A plain table with the columns of a tree.
    pub(super) fn create_like(&mut self, name: &Name, like: &Table) {
        self.local.mention(&like.name);
        self.create_for(&like.owner, "TABLE", name, &like_clause(like));
    }

    /// Creating a table evaluates its checks and its key, so only its owner may do it. One who has
    /// no rights on the schema makes it in a schema of the moment, from where it is moved.
    fn create_for(&mut self, owner: &str, kind: &str, name: &Name, definition: &str) {
        self.local.ensure_schema(&name.schema);
        if self.local.server.may_create(owner, &name.schema) {
            self.local.run_as(owner, format!("CREATE {kind} {name} {definition}"));
        } else {
            let schema = format!("partrep_new_{:x}", xxh3_64(name.to_string().as_bytes()));
            let made = Name::new(&schema, &name.name);
            self.local.run(format!("CREATE SCHEMA {schema} AUTHORIZATION {}", identifier(owner)));
            self.local.run_as(owner, format!("CREATE {kind} {made} {definition}"));

            self.local.run(format!("ALTER TABLE {made} SET SCHEMA {}", identifier(&name.schema)));
            self.local.run(format!("DROP SCHEMA {schema}"));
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
            "UNLOGGED TABLE",
            &held,
            &format!("AS SELECT {columns} FROM ONLY {parent} WITH NO DATA"),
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

fn like_clause(like: &Table) -> String {
    format!("(LIKE {} {INHERITED})", like.name)
}

fn attach_statement(parent: &Name, name: &Name, table: &Table) -> String {
    format!("ALTER TABLE {parent} ATTACH PARTITION {name} {}", bound_of(table))
}
