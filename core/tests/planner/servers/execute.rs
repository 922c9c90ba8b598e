//! The product's statements, carried out on a [`Database`].

use partrep_core::model::{Bound, Column, ColumnDefault, Identity, Name, Table};
use partrep_core::plan::{Alteration, Statement};

use super::bounds::{KeySet, parse_key};
use super::database::{Database, Outcome, Row, SUPERUSER, key_column, short};
use super::ddl::{column, require};

impl Database {
    /// `a IN (1, 2)`: what a row meets if it belongs within the bound.
    pub fn condition(&self, parent: &Table, bound: &Bound) -> Option<String> {
        let keys = self.keys_in(parent.oid, bound).ok()?;
        let values: Vec<_> = (0..KeySet::BITS).filter(|key| keys >> key & 1 == 1).map(|it| it.to_string()).collect();
        Some(format!("{} IN ({})", key_column(parent), values.join(", ")))
    }

    pub fn execute(&mut self, role: &str, statement: &Statement) -> Outcome {
        self.dispatch(role, statement).map_err(|refusal| format!("{refusal}, in: {statement}"))
    }

    fn dispatch(&mut self, role: &str, statement: &Statement) -> Outcome {
        match statement {
            Statement::CreateSchema(schema) => _ = self.schemas.insert(schema.clone()),
            Statement::CreateSchemaFor { schema, .. } => {
                require(self.schemas.insert(schema.clone()), || "the schema already exists".to_owned())?;
            }
            Statement::DropSchema(schema) => {
                let is_empty = self.tables.values().all(|table| table.name.schema != *schema);
                require(is_empty && self.schemas.remove(schema), || "cannot drop the schema".to_owned())?;
            }
            Statement::CreateTable { name, columns, key, partition_by } => {
                let in_key = |name| key.as_ref().is_some_and(|key| key.contains(name));
                let columns =
                    columns.iter().map(|it| Column { not_null: in_key(&it.name), ..column(&it.name, &it.type_name) });
                self.create_as(role, name, columns.collect(), partition_by)?;
                key.iter().try_for_each(|key| self.add_index(self.find(name)?.oid, None, true, key))?;
            }
            Statement::CreateLike { name, like, options } => {
                self.create_as(role, name, self.columns(self.find(like)?.oid), &options.partition_by)?;
                self.change(&short(name), |table| table.tablespace.clone_from(&options.tablespace))?;
            }
            Statement::CreatePartition { name, .. } if self.named(name).is_some() => {}
            Statement::CreatePartition { name, parent, bound } => {
                self.create(&short(name), &short(parent), bound.clone())?;
            }
            Statement::CreateHolder { name, like, .. } | Statement::CreateCopy { name, of: like, .. } => {
                self.create_as(role, name, self.columns(self.find(like)?.oid), &None)?;
            }
            Statement::Alter(table, alteration) => self.alter(&self.owned(role, table)?, alteration)?,
            Statement::DropTable(table) => self.drop(&short(&self.owned(role, table)?.name))?,
            Statement::Truncate(table) => _ = self.delete(self.owned(role, table)?.oid, |_| true),
            Statement::MoveRows { from, to, condition, .. } => {
                let (from, to) = (self.owned(role, from)?, self.owned(role, to)?);
                self.delete(from.oid, parse_condition(condition))
                    .into_iter()
                    .try_for_each(|row| self.insert(to.oid, row).map(drop))?;
            }
            Statement::CopyRows { from, to, .. } => {
                let (from, to) = (self.owned(role, from)?, self.owned(role, to)?);
                self.rows_in(from.oid).into_iter().try_for_each(|row| self.insert(to.oid, row).map(drop))?;
            }
            Statement::CreateUniqueIndex { name, table, columns } => {
                self.add_index(self.owned(role, table)?.oid, Some(name), false, columns)?;
            }
            Statement::RenameIndex(index, to) => {
                self.claim(&Name::new(&index.schema, to))?;
                let table = self.table_of_index(index).ok_or("the index does not exist")?;
                let indexes = self.edit(table).unique_indexes.iter_mut();
                indexes.filter(|it| it.name == index.name).for_each(|it| it.name.clone_from(to));
            }
            // Locks, triggers, plain indexes and grants are not kept.
            Statement::LockOutWriters(table) | Statement::CreateIndex { table, .. } | Statement::Grant(table, _) => {
                self.owned(role, table)?;
            }
            Statement::FireTriggers(_)
            | Statement::Comment(_)
            | Statement::LendCreate { .. }
            | Statement::GrantUsage { .. } => {}
            _ => unimplemented!("{statement}"),
        }
        Ok(())
    }

    fn create_as(&mut self, role: &str, name: &Name, columns: Vec<Column>, key: &Option<String>) -> Outcome {
        require(self.may_create(role, &name.schema), || "permission denied for the schema".to_owned())?;
        self.add_table(role, name, columns, key.as_deref().map(parse_key)).map(drop)
    }

    pub fn may_create(&self, role: &str, schema: &str) -> bool {
        role == SUPERUSER || self.schemas.contains(schema) && !self.closed_schemas.contains(schema)
    }

    fn owned(&self, role: &str, name: &Name) -> Outcome<Table> {
        let table = self.find(name)?;
        require(role == SUPERUSER || role == table.owner, || format!("must be owner of table {name}"))?;
        Ok(Table::clone(&table))
    }

    fn alter(&mut self, table: &Table, alteration: &Alteration) -> Outcome {
        let (oid, name) = (table.oid, &short(&table.name));
        match alteration {
            Alteration::Rename(to) => self.move_table(table, Name::new(&table.name.schema, to)),
            Alteration::SetSchema(to) => self.move_table(table, Name::new(to, &table.name.name)),
            Alteration::SetOwner(owner) => self.change(name, |table| table.owner.clone_from(owner)),
            Alteration::SetLogged => self.change(name, |table| table.unlogged = false),
            Alteration::Attach(partition, bound) => self.attach_table(self.find(partition)?.oid, oid, bound),
            Alteration::Detach(partition) => {
                require(self.find(partition)?.parent == Some(oid), || format!("{partition} is not its partition"))?;
                self.detach(&short(partition))
            }
            Alteration::AddColumn { column: new, not_null, default } => {
                let added = Column {
                    not_null: *not_null,
                    default: if default.is_some() { ColumnDefault::Constant } else { ColumnDefault::None },
                    default_literal: default.clone(),
                    initial_value: default.clone(),
                    ..column(&new.name, &new.type_name)
                };
                self.add_column(name, added)
            }
            Alteration::AddMissingColumn(new) if table.column(&new.name).is_some() => Ok(()),
            Alteration::AddMissingColumn(new) => self.add_column(name, column(&new.name, &new.type_name)),
            Alteration::RenameColumn(from, to) => self.rename_column(name, from, to),
            Alteration::SetType(new, _) => {
                let is_in_key = |oid: &_| self.tables[oid].key_columns().any(|column| column == new.name);
                require(!self.subtree(oid).iter().any(is_in_key), || "the column is in a partition key".to_owned())?;
                self.change_column(name, &new.name, |it| it.type_name.clone_from(&new.type_name))
            }
            Alteration::DropDefault(column) => {
                self.change_column(name, column, |it| (it.default, it.default_literal) = (ColumnDefault::None, None))
            }
            Alteration::DropNotNull(column) => self.change_column(name, column, |it| it.not_null = false),
            Alteration::DropExpression(column) => {
                self.change_column(name, column, |it| (it.generated, it.default) = (false, ColumnDefault::None))
            }
            Alteration::AddKey { name, primary, columns } => self.add_index(oid, name.as_deref(), *primary, columns),
            Alteration::AddTemporalKey { name, columns } => self.add_index(oid, Some(name), true, columns),
            Alteration::AddConstraint(_) => Ok(()),
            Alteration::SetNotNull(column) => self.change_column(name, column, |it| it.not_null = true),
            Alteration::SetDefault(column, sql) => {
                self.change_column(name, column, |it| it.default_text = Some(sql.clone()))
            }
            Alteration::DropColumn(column) => self.drop_column(name, column),
            Alteration::DropConstraint(key) | Alteration::DropAnyConstraint(key) => {
                let is_own = table.unique_indexes.iter().any(|index| index.name == *key && !index.inherited);
                require(is_own, || "the table has no such constraint of its own".to_owned())?;
                self.change(name, |table| table.unique_indexes.retain(|index| index.name != *key))
            }
            Alteration::RequireEmpty => require(self.rows_in(oid).is_empty(), || "the check is violated".to_owned()),
            Alteration::SetIdentity(identity) => self.set_identity(oid, *identity, None),
            Alteration::UseIndex { index, .. } => self.set_identity(oid, Identity::Index, Some(index)),
            _ => unimplemented!("{alteration}"),
        }
    }
}

/// Reads what [`Database::condition`] writes, or the same in `(...) IS NOT TRUE`.
fn parse_condition(text: &str) -> impl Fn(Row) -> bool {
    let negated = text.strip_prefix('(').and_then(|text| text.strip_suffix(") IS NOT TRUE"));
    let (column, values) = negated.unwrap_or(text).trim_end_matches(')').split_once(" IN (").expect("a condition");
    let keys: KeySet = values.split_terminator(", ").map(|value| 1 << value.parse::<u32>().expect("a key")).sum();
    move |row| row.is_among(keys, column) != negated.is_some()
}
