//! The SQL of a published column, index, constraint or type, as this server may run it.

use itertools::Itertools;

use super::alteration::NewColumn;
use super::{Alteration, Statement, Subscriber};
use crate::model::{
    Column, ForeignKey, Index, IndexConstraint, IndexPart, Key, Name, Object, ObjectKind, Table, TypeKind, UserType,
    split_list,
};
use crate::sql::{identifier, identifiers, literal};

/// The error says what cannot be carried, and fits after "It has".
pub type Carried<T> = Result<T, String>;

/// The name by which a domain's check reads its value.
const VALUE: &str = "value";

/// A published column that the subscriber is to have.
#[derive(Clone, Copy)]
pub struct Wanted<'t> {
    pub column: &'t Column,
    /// If not, it is generated on each server.
    pub is_sent: bool,
}

/// The expression of such a column, if it has been read.
pub fn generation<'t>(root: &'t Table, wanted: &Wanted) -> Option<&'t String> {
    root.definition.as_ref().filter(|it| !wanted.is_sent && !it.is_locked)?.generations.get(&wanted.column.name)
}

/// Writes SQL for one table or type.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    /// `None` takes the publisher's text as it is. That is only for a comment, which a person has to read.
    pub server: Option<&'a dyn Subscriber>,
    pub types: &'a [UserType],
    /// The local owner, and the local columns.
    pub owner: &'a str,
    pub columns: &'a [Column],
}

impl Writer<'_> {
    /// What `write` gives with the publisher's own text, as a comment.
    pub fn quoted(self, write: impl FnOnce(Self) -> Carried<Statement>) -> Option<Statement> {
        let statement = write(Self { server: None, ..self }).ok()?;
        Some(Statement::Comment(format!("If you trust it, run: {statement}")))
    }

    pub fn expression(&self, text: &str) -> Carried<String> {
        let Some(server) = self.server else { return Ok(text.to_owned()) };
        server.expression(text, self.columns, self.owner, &self.types.iter().map(|it| &it.name).collect_vec())
    }

    /// A domain's checks run as whoever writes the table, so the owner of a type must have those rights anyway.
    pub fn type_name(&self, column: &Column) -> Carried<String> {
        let Some(server) = self.server else { return Ok(column.type_name.clone()) };
        let name = server.type_name(&column.type_name);
        let name = name.ok_or_else(|| format!("type {}, which does not exist here", column.type_name))?;
        let published = self.types.iter().find(|it| it.is_type_of(column));
        let own = published.and_then(|it| Some((server.user_type(server.type_named(&it.name)?)?, it)));
        match own.filter(|(own, _)| !matches!(own.kind, TypeKind::Enum(_))) {
            Some((own, published)) if !server.trusts(self.owner, &own.owner, own.owner == published.owner) => {
                Err(format!("type {name}, whose owner {} would gain rights here", identifier(&own.owner)))
            }
            _ => Ok(name),
        }
    }

    /// With its collation.
    pub fn column(&self, column: &Column) -> Carried<NewColumn> {
        let type_name = self.type_name(column)?;
        let collation = column.collation.clone();
        match collation.as_ref().filter(|name| self.server.is_some_and(|server| !server.has_collation(name))) {
            Some(name) => Err(format!("collation {name}, which does not exist here")),
            None => Ok(NewColumn { name: column.name.clone(), type_name, collation, generation: None }),
        }
    }

    pub fn wanted_column(&self, root: &Table, wanted: &Wanted) -> Carried<NewColumn> {
        let is_virtual = wanted.column.is_virtual && self.server.is_none_or(|server| server.version() >= 180000);
        let expression = generation(root, wanted).map(|text| self.expression(text)).transpose()?;
        let generation = expression.map(|sql| format!("({sql}) {}", if is_virtual { "VIRTUAL" } else { "STORED" }));
        Ok(NewColumn { generation, ..self.column(wanted.column)? })
    }

    /// What follows `PARTITION BY`.
    pub fn key(&self, key: &Key) -> Carried<String> {
        let Some(expressions) = &key.expressions else {
            return key.definition().ok_or_else(|| "a key that could not be read".to_owned());
        };
        let texts = split_list(expressions).into_iter().map(|text| self.expression(text));
        key.written_with(texts.collect::<Carried<_>>()?).ok_or_else(|| "a key that could not be read".to_owned())
    }

    fn index_part(&self, part: &IndexPart) -> Carried<String> {
        let mut sql = match (&part.column, &part.expression) {
            (Some(column), _) => identifier(column).into_owned(),
            (None, expression) => format!("({})", self.expression(expression.as_deref().unwrap_or_default())?),
        };
        sql.extend(part.collation.iter().map(|name| format!(" COLLATE {name}")));
        sql.extend(part.operator_class.iter().map(|name| format!(" {name}{}", options(" ", &part.class_options))));
        sql.push_str(match (part.descending, part.nulls_first) {
            (false, false) => "",
            (false, true) => " NULLS FIRST",
            (true, true) => " DESC",
            (true, false) => " DESC NULLS LAST",
        });
        if let Some(Name { schema, name }) = &part.operator {
            // An operator's name cannot be quoted. One that starts a comment cannot be made.
            let is_plain = name.chars().all(|it| "+-*/<>=~!@#%^&|`?".contains(it)) && !name.contains("--");
            if self.server.is_some() && (schema != "pg_catalog" || !is_plain || name.contains("/*")) {
                return Err(format!("operator {name}, which is not built in"));
            }
            sql.push_str(&format!(" WITH OPERATOR({}.{name})", identifier(schema)));
        }
        Ok(sql)
    }

    /// What follows the table's name in `CREATE INDEX`, or else the definition of a constraint.
    pub fn index(&self, index: &Index, constraint: Option<IndexConstraint>) -> Carried<String> {
        let Index { method, include, timing, .. } = index;
        let parts = index.parts.iter().map(|part| self.index_part(part)).collect::<Carried<Vec<_>>>()?.join(", ");
        let predicate = index.predicate.as_ref().map(|text| self.expression(text)).transpose()?;
        let predicate = predicate.map(|sql| format!(" WHERE ({sql})")).unwrap_or_default();
        let include = if include.is_empty() { String::new() } else { format!(" INCLUDE ({})", identifiers(include)) };
        let nulls = if index.nulls_not_distinct { " NULLS NOT DISTINCT" } else { "" };
        let (method, with) = (identifier(method), options(" WITH ", &index.options));
        Ok(match constraint {
            None => format!("USING {method} ({parts}){include}{nulls}{with}{predicate}"),
            Some(IndexConstraint::Exclusion) => {
                format!("EXCLUDE USING {method} ({parts}){include}{with}{predicate}{timing}")
            }
            Some(kind) => {
                let columns = identifiers(index.parts.iter().filter_map(|part| part.column.as_ref()));
                let overlaps = if index.temporal { " WITHOUT OVERLAPS" } else { "" };
                format!("{kind}{nulls} ({columns}{overlaps}){include}{with}{timing}")
            }
        })
    }

    /// Makes the object on this table, under this name. A foreign key references the local table that its `name` has.
    pub fn object(&self, table: &Name, name: &str, object: &Object, valid: bool) -> Carried<Statement> {
        let name = name.to_owned();
        let definition = match &object.kind {
            ObjectKind::Index(index) if index.constraint.is_none() => {
                let (table, definition) = (table.clone(), self.index(index, None)?);
                return Ok(Statement::CreateNamedIndex {
                    name,
                    table,
                    unique: index.unique,
                    definition,
                    gently: false,
                });
            }
            ObjectKind::Index(index) => self.index(index, index.constraint)?,
            ObjectKind::Check { expression, no_inherit } => {
                format!("CHECK ({}){}", self.expression(expression)?, if *no_inherit { " NO INHERIT" } else { "" })
            }
            ObjectKind::ForeignKey(key) => foreign_key(&object.columns, key),
            ObjectKind::Inherits(_) if self.server.is_some() => return Err("a parent that is not partitioned".into()),
            ObjectKind::Inherits(parent) => return Ok(Alteration::Inherit(parent.clone()).on(table)),
        };
        Ok(Alteration::AddNamedConstraint { name, definition, valid: valid || object.index().is_some() }.on(table))
    }

    /// A domain's check, from `CONSTRAINT` on.
    pub fn domain_check(&self, base: &Column, check: &Object) -> Carried<String> {
        let ObjectKind::Check { expression, .. } = &check.kind else { return Err("an unknown constraint".into()) };
        let columns = &[Column { name: VALUE.to_owned(), type_name: self.type_name(base)?, ..Column::default() }];
        let sql = Writer { columns, ..*self }.expression(expression)?;
        Ok(format!("CONSTRAINT {} CHECK ({sql})", identifier(&check.name)))
    }

    /// A domain comes without its default and its constraints.
    pub fn user_type(&self, UserType { name, kind, .. }: &UserType) -> Carried<Statement> {
        let name = name.clone();
        Ok(match kind {
            TypeKind::Enum(labels) => Statement::CreateEnum(name, labels.iter().map(|it| it.1.clone()).collect()),
            TypeKind::Domain { base, .. } => Statement::CreateDomain(name, self.column(base)?),
            TypeKind::Composite(attributes) => {
                Statement::CreateComposite(name, attributes.iter().map(|it| self.column(it)).try_collect()?)
            }
            TypeKind::Other { extension: Some(extension) } if self.server.is_none() => {
                Statement::CreateExtension { name: extension.clone(), schema: name.schema }
            }
            TypeKind::Other { extension: Some(name) } => return Err(format!("extension {}", identifier(name))),
            TypeKind::Other { extension: None } => return Err("code of its own, or is a range or a table's row".into()),
        })
    }
}

fn options(before: &str, options: &[(String, String)]) -> String {
    let list = options.iter().map(|(name, value)| format!("{} = {}", identifier(name), literal(value))).join(", ");
    if list.is_empty() { list } else { format!("{before}({list})") }
}

fn foreign_key(columns: &[String], key: &ForeignKey) -> String {
    let ForeignKey { name, on_update, on_delete, timing, .. } = key;
    let list = |columns: &[String]| match columns.split_last().filter(|_| key.temporal) {
        Some((period, others)) => format!("{}, PERIOD {}", identifiers(others), identifier(period)),
        None => identifiers(columns),
    };
    let (from, to, full) = (list(columns), list(&key.columns), if key.match_full { " MATCH FULL" } else { "" });
    let set = if key.set_columns.is_empty() { String::new() } else { format!(" ({})", identifiers(&key.set_columns)) };
    format!(
        "FOREIGN KEY ({from}) REFERENCES {name} ({to}){full} ON UPDATE {on_update} ON DELETE {on_delete}{set}{timing}"
    )
}
