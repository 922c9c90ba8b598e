//! This server's tables, read as the planner asks for them. The answers hold until the next DDL.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use partrep_core::error::{Result, sqlstate};
use partrep_core::model::{
    Bound, Collation, Column, Definition, FIRST_USER_OID, Key, Kind, Name, Oid, SequenceDefinition, Table, UserType,
};
use partrep_core::plan::{Grant, Subscriber, TableMap, Template};

use super::babelfish::{self, Catalogs};
use super::{Local, apply_settings, definitions, oids, partman, rows, to_json, trees, values};
use crate::pg::{SERVER_VERSION, allow_cancel, expression, partition, relation, role, spi, subscription, xact};

/// With more bounds than this, one read of the whole level is cheaper than a search for each.
const FEW_BOUNDS: usize = 16;
/// A table of this many pages is indexed in about a tenth of a second.
const LARGE_PAGES: u32 = 1024;

/// For what may run the owner's code: a domain's check, a key expression.
pub fn as_table_owner<T>(table: &Table, body: impl FnOnce() -> T) -> Result<T> {
    xact::subtransaction(|| role::run_as(role::named(&table.owner), body))
}

pub struct LocalTables<'a> {
    /// Tables are looked into only as their owners, and only if this role can become those.
    authority: Oid,
    table_map: &'a dyn TableMap,
    tables: RefCell<HashMap<Oid, Option<Rc<Table>>>>,
    partitions: RefCell<HashMap<Oid, Vec<Rc<Table>>>>,
    definitions: RefCell<HashMap<Oid, Option<Rc<Definition>>>>,
    /// Of the tables that were preloaded.
    names: HashMap<Name, Oid>,
}

impl<'a> LocalTables<'a> {
    pub fn new(authority: Oid, table_map: &'a dyn TableMap) -> Self {
        let (tables, partitions, definitions, names) = Default::default();
        Self { authority, table_map, tables, partitions, definitions, names }
    }

    /// Takes whole trees that have been read already.
    pub fn preload(&mut self, trees: Vec<Table>) {
        for table in self.keep(trees) {
            self.names.insert(table.name.clone(), table.oid);
            if let Some(parent) = table.parent {
                self.partitions.get_mut().entry(parent).or_default().push(table);
            }
        }
    }

    fn keep(&self, tables: Vec<Table>) -> Vec<Rc<Table>> {
        let tables: Vec<_> = tables.into_iter().map(Rc::new).collect();
        self.tables.borrow_mut().extend(tables.iter().map(|table| (table.oid, Some(table.clone()))));
        tables
    }

    fn reading_bounds<T>(&self, parent: &Table, body: impl FnOnce() -> T) -> Result<T> {
        apply_settings::with_time_zone(self.authority, || as_table_owner(parent, body))
    }

    fn may_act_for(&self, table: &Table) -> bool {
        role::can_become(self.authority, role::named(&table.owner))
    }

    /// The leaves that may have rows, without locking them all at once.
    fn any_leaf(&self, table: &Table, test: &dyn Fn(&Table) -> bool) -> bool {
        match table.kind {
            Kind::Partitioned => self.partitions(table).iter().any(|partition| self.any_leaf(partition, test)),
            Kind::Plain | Kind::Foreign => !relation::has_no_pages(table.oid) && test(table),
        }
    }

    /// An enum's input runs no code of its owner.
    fn is_enum(&self, type_name: &str) -> bool {
        !spi::query("SELECT 1 FROM pg_type WHERE typtype = 'e' AND oid = to_regtype($1)", &[&type_name]).is_empty()
    }

    fn has_row(&self, leaf: &Table, condition: &str) -> Option<bool> {
        let sql = format!("SELECT 1 FROM {} WHERE {condition} LIMIT 1", leaf.name);
        let readable = leaf.kind == Kind::Plain && self.may_act_for(leaf);
        readable.then(|| as_table_owner(leaf, || !spi::query_once(&sql, &[]).is_empty()).ok())?
    }
}

impl Subscriber for LocalTables<'_> {
    fn load(&self, oids: &[Oid]) {
        let unread: Vec<_> = oids.iter().copied().filter(|oid| !self.tables.borrow().contains_key(oid)).collect();
        if !unread.is_empty() {
            self.tables.borrow_mut().extend(unread.iter().map(|&oid| (oid, None)));
            self.keep(trees::tables(&Local, &unread));
        }
    }

    fn table(&self, oid: Oid) -> Option<Rc<Table>> {
        self.load(&[oid]);
        self.tables.borrow().get(&oid)?.clone()
    }

    fn named(&self, name: &Name) -> Option<Oid> {
        self.names.get(name).copied().or_else(|| relation::named(name)).or_else(|| relation::type_named(name))
    }

    fn index_names(&self, table: &Table) -> Vec<String> {
        let sql = "SELECT c.relname FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid WHERE i.indrelid = $1::oid";
        spi::query(sql, &[&table.oid])
    }

    fn partitions(&self, parent: &Table) -> Vec<Rc<Table>> {
        let read = || self.keep(trees::partitions(&Local, parent.oid));
        self.partitions.borrow_mut().entry(parent.oid).or_insert_with(read).clone()
    }

    fn partitions_near(&self, parent: &Table, bounds: &[&Bound]) -> Result<Vec<Rc<Table>>> {
        if bounds.len() > FEW_BOUNDS || self.names.contains_key(&parent.name) {
            return Ok(self.partitions(parent));
        }
        let near = self.reading_bounds(parent, || partition::near(parent.oid, bounds))?;
        self.load(&near);
        Ok(near.into_iter().filter_map(|oid| self.table(oid)).collect())
    }

    fn rank(&self, parent: &Table, part: usize, values: &[&str]) -> Result<Vec<u32>> {
        self.reading_bounds(parent, || partition::rank(parent.oid, part, values))
    }

    fn rank_as(&self, table: &Table, type_name: &str, values: &[&str]) -> Result<Vec<u32>> {
        let sql = format!(
            "SELECT dense_rank() OVER (ORDER BY value::{type_name})
             FROM json_array_elements_text($1::json) WITH ORDINALITY ORDER BY ordinality"
        );
        let ranks = self.reading_bounds(table, || spi::query_once(&sql, &[&to_json(&values)]))?;
        Ok(ranks.iter().filter_map(|rank| rank.parse().ok()).collect())
    }

    fn collation_like(&self, published: &Collation) -> Option<Name> {
        let all = role::as_superuser(|| values::<(Name, String)>(&Local, include_str!("sql/collations.sql"), &[]));
        all.into_iter()
            .find(|(_, locale)| published.deterministic && published.has_locale(locale))
            .map(|(name, _)| name)
    }

    fn foreign_keys_to(&self, tables: &[Oid]) -> Vec<(Oid, String)> {
        let sql = "SELECT DISTINCT jsonb_build_array(c.conrelid::int8, c.conname)
                   FROM pg_trigger t CROSS JOIN LATERAL (SELECT * FROM pg_constraint WHERE oid = t.tgconstraint OFFSET 0) c
                   WHERE t.tgrelid = ANY ($1::oid[]) AND c.confrelid = t.tgrelid AND c.conparentid = 0";
        values(&Local, sql, &[&tables])
    }

    fn holds_rows(&self, table: &Table) -> bool {
        self.any_leaf(table, &|leaf| self.has_row(leaf, "true").unwrap_or(true))
    }

    fn stranded_rows(&self, parent: &Table, default: &Table, bound: &Bound) -> Option<String> {
        if !self.any_leaf(default, &|_| true) {
            return None;
        }
        let condition = self.reading_bounds(parent, || partition::condition(parent.oid, bound)).ok()?;
        // The condition holds the key's expressions, which are the parent's owner's.
        let has_row = |leaf: &Table| {
            let leaf = Table { owner: parent.owner.clone(), ..leaf.clone() };
            self.has_row(&leaf, &condition).unwrap_or(self.may_act_for(parent))
        };
        self.any_leaf(default, &has_row).then_some(condition)
    }

    fn key_definition(&self, root: &Table, key: &Key) -> Option<String> {
        let sql = "SELECT partrelid::int8 AS oid FROM pg_partitioned_table
                   WHERE partexprs IS NOT NULL AND pg_partition_root(partrelid) = $1::oid";
        let has_key = |oid: &Oid| {
            self.table(*oid).is_some_and(|table| table.key.as_ref().is_some_and(|own| own.is_written_like(key)))
        };
        let same = oids(&Local, sql, &[&root.oid]).into_iter().find(has_key)?;
        spi::query("SELECT pg_get_partkeydef($1::oid)", &[&same]).pop()
    }

    fn type_name(&self, published: &str) -> Option<String> {
        xact::subtransaction(|| relation::canonical_type(published)).ok()
    }

    fn has_schema(&self, schema: &str) -> bool {
        relation::schema_named(schema).is_some()
    }

    fn may_create(&self, role: &str, schema: &str) -> bool {
        let role = role::named(role);
        relation::schema_named(schema).map_or(role::is_superuser(role), |schema| role::may_create_in(role, schema))
    }

    fn template(&self, root: &Table) -> Option<Template> {
        let template = self.table(self.table_map.template(root.oid).or_else(|| partman::template(&root.name))?)?;
        // The expressions of its indexes will run as the tree's owner.
        let trusted = role::can_become(role::named(&template.owner), role::named(&root.owner));
        trusted.then(|| rows(&Local, include_str!("sql/template.sql"), &[&template.oid]).pop())?
    }

    fn readers(&self, parent: &Table) -> Vec<Grant> {
        rows(&Local, include_str!("sql/readers.sql"), &[&parent.oid])
    }

    fn version(&self) -> u32 {
        SERVER_VERSION
    }

    fn definition(&self, table: &Table) -> Option<Rc<Definition>> {
        // Apply cannot come back to it later.
        let read =
            || definitions::of_tables(&Local, &[table.oid], subscription::being_applied().is_none()).pop().map(Rc::new);
        self.definitions.borrow_mut().entry(table.oid).or_insert_with(read).clone()
    }

    fn table_of_index(&self, index: Oid) -> Option<Oid> {
        oids(&Local, "SELECT indrelid FROM pg_index WHERE indexrelid = $1::oid", &[&index]).pop()
    }

    fn is_large(&self, table: &Table) -> bool {
        let pages = Cell::new(0);
        self.any_leaf(table, &|leaf| {
            pages.update(|sum| relation::pages(leaf.oid).unwrap_or(0).saturating_add(sum));
            pages.get() >= LARGE_PAGES
        })
    }

    fn has_dependents(&self, table: &Table) -> bool {
        let sql = "SELECT 1 FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = $1::oid
            AND (deptype = 'n' AND classid <> 'pg_constraint'::regclass AND classid <> 'pg_attrdef'::regclass
                 OR classid IN ('pg_trigger'::regclass, 'pg_policy'::regclass, 'pg_publication_rel'::regclass)) LIMIT 1";
        !spi::query(sql, &[&table.oid]).is_empty()
    }

    fn is_used_as_type(&self, table: &Table) -> bool {
        let sql = "SELECT 1 FROM pg_type t JOIN pg_depend d ON d.refclassid = t.tableoid AND d.refobjid IN (t.oid, t.typarray)
            WHERE t.oid = (SELECT reltype FROM pg_class WHERE oid = $1::oid) AND d.deptype = 'n'
              AND d.classid IN ('pg_class'::regclass, 'pg_type'::regclass) LIMIT 1";
        !spi::query(sql, &[&table.oid]).is_empty()
    }

    fn type_named(&self, name: &Name) -> Option<Oid> {
        relation::type_named(name)
    }

    fn user_type(&self, oid: Oid) -> Option<UserType> {
        definitions::types(&Local, &[], &[oid]).into_iter().find(|it| it.oid == oid)
    }

    fn built_in_type(&self, oid: Oid, modifier: i32) -> Option<String> {
        let sql = "SELECT format_type(oid, $2::int) FROM pg_type WHERE oid = $1::oid AND oid::int8 < 10000";
        (oid < FIRST_USER_OID).then(|| spi::query(sql, &[&oid, &modifier.to_string()]).pop())?
    }

    fn has_collation(&self, name: &Name) -> bool {
        !spi::query("SELECT to_regcollation($1)", &[&name.to_string()]).is_empty()
    }

    fn sequence(&self, oid: Oid) -> Option<SequenceDefinition> {
        definitions::sequence(&Local, oid)
    }

    fn expression(
        &self,
        text: &str,
        columns: &[Column],
        owner: &str,
        types: &[&Name],
    ) -> std::result::Result<String, String> {
        let local = |column: &Column| Some(Column { type_name: self.type_name(&column.type_name)?, ..column.clone() });
        // Parsing a type takes a subtransaction, so only the columns that it may read are looked at.
        let columns = Vec::from_iter(
            columns
                .iter()
                .filter(|it| text.to_lowercase().contains(&it.name.to_lowercase().replace('"', "\"\"")))
                .filter_map(local),
        );
        let of_babelfish = Catalogs::local().map(|_| babelfish::types());
        let is_of_babelfish = of_babelfish.is_some().then_some(babelfish::has_routine as _);
        let types = &Vec::from_iter(types.iter().copied().chain(of_babelfish.iter().flatten()));
        // The input of a user's type can run that user's code. So only enums are read as another role, where the owner may not use a schema.
        let as_role = |role, types: &[&Name]| {
            xact::rolled_back(|| role::run_as(role, || expression::reprint(text, &columns, types, is_of_babelfish)))
        };
        let outcome =
            as_role(role::named(owner), types).or_else(|error| match error.is(sqlstate::INSUFFICIENT_PRIVILEGE) {
                true if columns.iter().all(|it| !it.type_name.contains('.') || self.is_enum(&it.type_name)) => as_role(
                    self.authority,
                    &Vec::from_iter(types.iter().copied().filter(|it| self.is_enum(&it.to_string()))),
                ),
                _ => Err(error),
            });
        outcome.unwrap_or_else(|error| Err(format!("an expression that fails here ({})", error.message)))
    }

    fn owner_for(&self, published: &str) -> String {
        let sql = "SELECT rolname FROM pg_roles WHERE rolname = $1 AND rolname !~ '^pg_'";
        let named =
            spi::query(sql, &[&published]).pop().filter(|name| role::can_become(self.authority, role::named(name)));
        named.unwrap_or_else(|| self.subscription_owner())
    }

    fn subscription_owner(&self) -> String {
        spi::query("SELECT pg_get_userbyid($1::oid)", &[&self.authority]).concat()
    }

    fn trusts(&self, role: &str, author: &str, as_published: bool) -> bool {
        let (role, author) = (role::named(role), role::named(author));
        role::can_become(author, role) || as_published && role != self.authority && !role::is_superuser(role)
    }

    fn is_reserved(&self, schema: &str) -> bool {
        let sql = "SELECT 1 FROM pg_namespace n WHERE nspname = $1::name AND (
            EXISTS (SELECT FROM pg_depend WHERE classid = n.tableoid AND objid = n.oid AND deptype = 'e')
            OR n.oid IN (SELECT extnamespace FROM pg_extension WHERE NOT extrelocatable))";
        schema.starts_with("pg_")
            || ["information_schema", "partrep_publisher"].contains(&schema)
            || schema != "public" && !spi::query(sql, &[&schema]).is_empty()
    }

    fn allow_cancel(&self) {
        allow_cancel();
    }

    fn table_map(&self) -> &dyn TableMap {
        self.table_map
    }
}
