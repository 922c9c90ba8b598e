use std::rc::Rc;

use super::{Grant, TableMap, Template};
use crate::error::Result;
use crate::model::{Bound, Collation, Column, Definition, Key, Name, Oid, SequenceDefinition, Table, UserType};

/// What the planner asks of the subscriber. It asks only about what it needs, so that the work
/// for one leaf does not grow with the tree.
pub trait Subscriber {
    /// `None` also for a relation that is no user table.
    fn table(&self, oid: Oid) -> Option<Rc<Table>>;

    /// Says that these tables are about to be asked for, so that they can be read at once.
    fn load(&self, _oids: &[Oid]) {}
    /// The relation or type that has this name.
    fn named(&self, name: &Name) -> Option<Oid>;

    fn index_names(&self, table: &Table) -> Vec<String>;

    fn partitions(&self, parent: &Table) -> Vec<Rc<Table>>;

    /// At least the DEFAULT and every partition that overlaps one of the bounds.
    fn partitions_near(&self, parent: &Table, bounds: &[&Bound]) -> Result<Vec<Rc<Table>>>;

    /// Numbers that sort as the values do in this part of the table's key.
    fn rank(&self, parent: &Table, part: usize, values: &[&str]) -> Result<Vec<u32>>;

    /// The same for a type of this table's, given as SQL with any `COLLATE` clause.
    fn rank_as(&self, table: &Table, type_name: &str, values: &[&str]) -> Result<Vec<u32>>;

    /// A collation here that has the same locale as the publisher's.
    fn collation_like(&self, published: &Collation) -> Option<Name>;

    /// The foreign keys that reference these tables, each with the table that has it.
    fn foreign_keys_to(&self, tables: &[Oid]) -> Vec<(Oid, String)>;

    /// True where it cannot tell.
    fn holds_rows(&self, table: &Table) -> bool;

    /// If rows of this bound sit in the parent's DEFAULT, the SQL condition that selects them.
    fn stranded_rows(&self, parent: &Table, default: &Table, bound: &Bound) -> Option<String>;

    /// What follows `PARTITION BY` for some table of this tree that has this key.
    fn key_definition(&self, root: &Table, key: &Key) -> Option<String>;

    /// The type as this server writes it, if it has one of that name.
    fn type_name(&self, published: &str) -> Option<String>;

    fn has_schema(&self, schema: &str) -> bool;

    fn may_create(&self, role: &str, schema: &str) -> bool;

    fn template(&self, root: &Table) -> Option<Template>;

    /// The rights to read that the parent's other partitions all give.
    fn readers(&self, parent: &Table) -> Vec<Grant>;

    fn version(&self) -> u32;
    fn definition(&self, table: &Table) -> Option<Rc<Definition>>;
    fn table_of_index(&self, index: Oid) -> Option<Oid>;
    /// Whether reading all of it would take more than a moment.
    fn is_large(&self, table: &Table) -> bool;
    /// Whether it has a view, a trigger or a policy, or is referenced by a foreign key.
    fn has_dependents(&self, table: &Table) -> bool;
    /// Whether a column holds its rows as values, directly or inside another type.
    fn is_used_as_type(&self, table: &Table) -> bool;
    fn type_named(&self, name: &Name) -> Option<Oid>;
    fn user_type(&self, oid: Oid) -> Option<UserType>;
    /// The name of one of PostgreSQL's own types, whose OIDs are the same on every server.
    fn built_in_type(&self, oid: Oid, modifier: i32) -> Option<String>;
    fn has_collation(&self, name: &Name) -> bool;
    fn sequence(&self, oid: Oid) -> Option<SequenceDefinition>;
    /// A publisher's expression over these columns, as this server prints its tree. It may name these types.
    /// The error is the part that cannot be carried.
    fn expression(
        &self,
        text: &str,
        columns: &[Column],
        owner: &str,
        types: &[&Name],
    ) -> std::result::Result<String, String>;
    /// The role of this name if the subscription's owner may act as it, and otherwise that owner.
    fn owner_for(&self, published: &str) -> String;
    fn subscription_owner(&self) -> String;
    /// Whether code of the second role may run as the first. `as_published` says that the publisher lets it.
    fn trusts(&self, role: &str, author: &str, as_published: bool) -> bool;
    /// Whether it belongs to PostgreSQL or to an extension.
    fn is_reserved(&self, schema: &str) -> bool;

    /// Called in long loops.
    fn allow_cancel(&self);

    fn table_map(&self) -> &dyn TableMap;
}
