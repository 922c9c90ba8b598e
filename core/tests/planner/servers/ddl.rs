//! DDL with PostgreSQL's checks. Each command takes names as [`name`] reads them.

use std::rc::Rc;

use partrep_core::model::{Bound, Column, Identity, Key, Kind, Name, Oid, Table, UniqueIndex};

use super::bounds;
use super::database::{Database, Outcome, SUPERUSER, name};

pub fn column(name: &str, type_name: &str) -> Column {
    Column { name: name.to_owned(), type_name: type_name.to_owned(), ..Column::default() }
}

pub fn require(condition: bool, refusal: impl FnOnce() -> String) -> Outcome {
    if condition { Ok(()) } else { Err(refusal()) }
}

/// The commands as tests write them.
impl Database {
    /// A table outside any tree: `(id, a, b, note, PRIMARY KEY (id, a, b))`.
    pub fn create_table(&mut self, table: &str, key: Option<Key>) -> Outcome {
        let keyed = ["id", "a", "b"];
        let columns = keyed.map(|name| Column { not_null: true, ..column(name, "integer") });
        self.schemas.insert(name(table).schema);
        let oid = self.add_table(SUPERUSER, &name(table), [&columns[..], &[column("note", "text")]].concat(), key)?;
        self.add_index(oid, None, true, &keyed.map(str::to_owned))
    }

    /// A table outside any tree, with the columns of another and no index.
    pub fn create_like(&mut self, table: &str, like: &str, key: Option<Key>) -> Outcome {
        let like = self.find(&name(like))?;
        self.schemas.insert(name(table).schema);
        self.add_table(&like.owner, &name(table), self.columns(like.oid), key).map(drop)
    }

    pub fn create(&mut self, leaf: &str, parent: &str, bound: Bound) -> Outcome {
        self.create_like(leaf, parent, None)?;
        self.attach(leaf, parent, bound)
    }

    pub fn create_level(&mut self, table: &str, parent: &str, bound: Bound, key: Key) -> Outcome {
        self.create_like(table, parent, Some(key))?;
        self.attach(table, parent, bound)
    }

    pub fn attach(&mut self, table: &str, parent: &str, bound: Bound) -> Outcome {
        self.attach_table(self.find(&name(table))?.oid, self.find(&name(parent))?.oid, &bound)
    }

    pub fn detach(&mut self, table: &str) -> Outcome {
        let table = self.find(&name(table))?;
        let columns = self.columns(table.oid);
        require(table.parent.is_some(), || format!("{} is not a partition", table.name))?;
        let table = self.edit(table.oid);
        (table.parent, table.bound, table.attached_by, table.columns) = (None, None, None, columns);
        table.unique_indexes.iter_mut().for_each(|index| index.inherited = false);
        Ok(())
    }

    pub fn drop(&mut self, table: &str) -> Outcome {
        let gone = self.subtree(self.find(&name(table))?.oid);
        self.rows.retain(|(leaf, _)| !gone.contains(leaf));
        self.tables.retain(|oid, _| !gone.contains(oid));
        Ok(())
    }

    /// `RENAME`, or `SET SCHEMA` to one that is made if need be.
    pub fn rename(&mut self, table: &str, to: &str) -> Outcome {
        self.schemas.insert(name(to).schema);
        self.move_table(&*self.find(&name(table))?, name(to))
    }

    /// For what has no command here.
    pub fn change(&mut self, table: &str, change: impl FnOnce(&mut Table)) -> Outcome {
        change(self.edit(self.find(&name(table))?.oid));
        Ok(())
    }

    pub fn add_column(&mut self, table: &str, column: Column) -> Outcome {
        let table = self.find(&name(table))?;
        require(table.parent.is_none(), || "cannot add column to a partition".to_owned())?;
        require(table.column(&column.name).is_none(), || format!("column {} already exists", column.name))?;
        let has_values = !column.not_null || column.initial_value.is_some() || self.rows_in(table.oid).is_empty();
        require(has_values, || format!("column {} contains null values", column.name))?;
        let number = table.columns.iter().map(|column| column.number).max().unwrap_or(0) + 1;
        self.edit(table.oid).columns.push(Column { number, ..column });
        Ok(())
    }

    pub fn drop_column(&mut self, table: &str, column: &str) -> Outcome {
        self.change_column(table, column, |_| ())?;
        self.change(table, |table| table.columns.retain(|it| it.name != column))
    }

    pub fn rename_column(&mut self, table: &str, column: &str, to: &str) -> Outcome {
        require(self.find(&name(table))?.column(to).is_none(), || format!("column {to} already exists"))?;
        self.change_column(table, column, |column| column.name = to.to_owned())
    }

    /// Only a root has columns to change.
    pub fn change_column(&mut self, table: &str, column: &str, change: impl FnOnce(&mut Column)) -> Outcome {
        let table = self.edit(self.find(&name(table))?.oid);
        let found = table.columns.iter_mut().find(|it| it.name == column);
        found.map(change).ok_or_else(|| format!("column {column} of {} cannot be changed", table.name))
    }

    /// From the table and all below it.
    pub fn drop_keys(&mut self, table: &str) -> Outcome {
        let table = self.find(&name(table))?;
        require(table.unique_indexes.iter().all(|it| !it.inherited), || "cannot drop inherited key".to_owned())?;
        self.subtree(table.oid).into_iter().for_each(|oid| self.edit(oid).unique_indexes.clear());
        Ok(())
    }

    pub fn add_primary_key(&mut self, table: &str, columns: &[&str]) -> Outcome {
        let columns: Vec<_> = columns.iter().map(|&column| column.to_owned()).collect();
        self.add_index(self.find(&name(table))?.oid, None, true, &columns)
    }
}

/// What those commands and [`Database::execute`] share.
impl Database {
    pub(super) fn claim(&self, name: &Name) -> Outcome {
        require(self.schemas.contains(&name.schema), || format!("schema {} does not exist", name.schema))?;
        require(self.named(name).is_none(), || format!("relation {name} already exists"))
    }

    pub(super) fn add_table(
        &mut self,
        owner: &str,
        name: &Name,
        columns: Vec<Column>,
        key: Option<Key>,
    ) -> Outcome<Oid> {
        self.claim(name)?;
        let oid = self.next_oid();
        let table = Table {
            oid,
            name: name.clone(),
            kind: if key.is_some() { Kind::Partitioned } else { Kind::Plain },
            filenode: if key.is_some() { 0 } else { oid },
            key,
            columns: (1..).zip(columns).map(|(number, it)| Column { number, initial_value: None, ..it }).collect(),
            owner: owner.to_owned(),
            ..Table::default()
        };
        self.tables.insert(oid, Rc::new(table));
        Ok(oid)
    }

    pub(super) fn move_table(&mut self, table: &Table, to: Name) -> Outcome {
        self.claim(&to)?;
        if to.schema != table.name.schema {
            table.unique_indexes.iter().try_for_each(|index| self.claim(&Name::new(&to.schema, &index.name)))?;
        }
        self.edit(table.oid).name = to;
        Ok(())
    }

    pub(super) fn attach_table(&mut self, oid: Oid, parent: Oid, bound: &Bound) -> Outcome {
        let (table, parent) = (self.tables[&oid].clone(), self.tables[&parent].clone());
        let key = parent.key.as_ref().ok_or_else(|| format!("{} is not partitioned", parent.name))?;
        require(table.parent.is_none(), || format!("{} is already a partition", table.name))?;
        require(self.root(parent.oid).oid != oid, || "circular inheritance not allowed".to_owned())?;
        require(bounds::suits(bound, key.strategy), || format!("invalid bound {bound} for {key}"))?;
        let (keys, columns) = (bounds::keys(bound)?, self.columns(parent.oid));
        for other in self.children(parent.oid) {
            let overlaps = self.keys[&other.oid] & keys != 0 || other.is_default() && *bound == Bound::Default;
            require(!overlaps, || format!("partition {} would overlap partition {}", table.name, other.name))?;
        }
        let has = |wanted: &Column| {
            table
                .column(&wanted.name)
                .is_some_and(|it| it.type_name == wanted.type_name && it.not_null >= wanted.not_null)
        };
        let same_columns = columns.len() == table.columns.len() && columns.iter().all(has);
        require(same_columns, || format!("{} has other columns than {}", table.name, parent.name))?;

        let attached_by = Some(self.next_oid());
        self.keys.insert(oid, keys);
        let attached = self.edit(oid);
        (attached.parent, attached.bound, attached.attached_by) = (Some(parent.oid), Some(bound.clone()), attached_by);
        attached.columns.clear();
        // This finds rows outside the new bound, and rows of that bound in the DEFAULT.
        let below = self.subtree(parent.oid);
        if let Some((leaf, row)) = self.rows.iter().find(|(leaf, row)| below.contains(leaf) && !self.fits(*leaf, *row))
        {
            return Err(format!("partition constraint of {} would be violated by {row:?}", self.tables[leaf].name));
        }
        parent.unique_indexes.iter().try_for_each(|index| self.inherit_index(oid, index))
    }

    /// Without a name, the server chooses one.
    pub(super) fn add_index(&mut self, oid: Oid, name: Option<&str>, primary: bool, columns: &[String]) -> Outcome {
        let table = self.tables[&oid].clone();
        let chosen = || table.name.first_free(if primary { "_pkey" } else { "_key" }, |it| self.named(it).is_none());
        let name = name.map_or_else(chosen, |name| Name::new(&table.name.schema, name));
        self.claim(&name)?;
        require(!primary || table.primary_key().is_none(), || format!("multiple primary keys for {}", table.name))?;
        let has_key = table.key_columns().all(|part| columns.iter().any(|column| column == part));
        require(has_key, || format!("a key of {} must include all partitioning columns", table.name))?;
        let index = UniqueIndex { name: name.name, columns: columns.to_vec(), primary, ..UniqueIndex::default() };
        self.edit(oid).unique_indexes.push(index.clone());
        self.children(oid).iter().try_for_each(|child| self.inherit_index(child.oid, &index))
    }

    fn inherit_index(&mut self, oid: Oid, parents: &UniqueIndex) -> Outcome {
        let is_free = |index: &UniqueIndex| !index.inherited && index.columns == parents.columns;
        if self.tables[&oid].kind == Kind::Foreign {
            return Err("a foreign table cannot have a unique index".to_owned());
        } else if !self.tables[&oid].unique_indexes.iter().any(is_free) {
            self.add_index(oid, None, parents.primary, &parents.columns)?;
        }
        self.edit(oid).unique_indexes.iter_mut().find(|index| is_free(index)).expect("an index").inherited = true;
        Ok(())
    }

    pub(super) fn set_identity(&mut self, oid: Oid, identity: Identity, index: Option<&str>) -> Outcome {
        let table = self.edit(oid);
        table.identity = identity;
        table.unique_indexes.iter_mut().for_each(|it| it.identity = Some(it.name.as_str()) == index);
        require(index.is_none() || table.identity_index().is_some(), || format!("index {index:?} does not exist"))
    }
}
