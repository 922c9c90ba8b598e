//! Types, defaults, indexes, constraints and sequences that differ, whichever side has changed.

use std::collections::HashSet;
use std::rc::Rc;

use itertools::Itertools;

use super::differ::Differ;
use crate::model::{Column, Name, Object, Oid, Table, TypeKind, UserType};
use crate::plan::alteration::TypeAlteration;
use crate::plan::clause::{Carried, Writer};
use crate::plan::{Alteration, Finding, FindingKind, Overlay, Statement, report};
use crate::sql::{identifier, literal};

/// The statement, or a comment that quotes the publisher's text where that cannot be carried.
fn fix(writer: Writer, write: impl Fn(Writer) -> Carried<Statement>) -> Option<Statement> {
    write(writer).ok().or_else(|| writer.quoted(write))
}

impl<'a> Differ<'a> {
    fn writer<'w>(&'w self, owner: &'w str, columns: &'w [Column]) -> Writer<'w> {
        Writer { server: Some(self.local.server), types: &self.forest.types, owner, columns }
    }

    fn local_of(&self, table: &Table) -> Option<Rc<Table>> {
        let mapped = || self.local.table_of(&self.local.mapping(table.oid).filter(|it| !it.dropped)?);
        mapped().or_else(|| self.local.table_named(&table.name)).filter(|local| !Overlay::is_planned(local))
    }

    /// The types that a column which the subscriber lacks is made of. Elsewhere it may have chosen its own.
    fn needed_types(&self) -> HashSet<Oid> {
        let (forest, mut needed) = (self.forest, HashSet::new());
        let mut columns = Vec::new();
        for root in forest.tables.iter().filter(|table| table.parent.is_none() && !forest.types.is_empty()) {
            let (Some(route), local) = (forest.route_within(root), self.local_of(root)) else { continue };
            let is_missing =
                |it: &&Column| route.sends(it) && local.as_ref().is_none_or(|local| local.column(&it.name).is_none());
            columns.extend(root.columns.iter().filter(is_missing));
        }
        while let Some(column) = columns.pop() {
            let new = forest.types.iter().find(|it| it.is_type_of(column)).filter(|it| needed.insert(it.oid));
            columns.extend(new.into_iter().flat_map(UserType::parts));
        }
        needed
    }

    pub(super) fn check_types(&mut self) {
        let (needed, server, mut findings) = (self.needed_types(), self.local.server, Vec::new());
        for published in &self.forest.types {
            let (name, writer) = (&published.name, self.writer(&self.state.caller, &[]));
            match server.type_named(name).and_then(|oid| server.user_type(oid)) {
                Some(own) => findings.extend(self.compare_types(published, &own)),
                None if needed.contains(&published.oid) => {
                    let is_table = self.forest.tables.iter().any(|table| table.name == *name);
                    let finding = match writer.user_type(published) {
                        Err(cause) if matches!(published.kind, TypeKind::Other { .. }) && !is_table => {
                            report::not_carried(name, &format!("type {name}"), &cause, true)
                        }
                        _ => FindingKind::MissingType
                            .error(name, format!("Type {name} does not exist here, and a published column needs it.")),
                    };
                    let schema =
                        (!server.has_schema(&name.schema)).then(|| Statement::CreateSchema(name.schema.clone()));
                    // A type that it is made of may be the fix of the finding before.
                    let create = fix(writer, |writer| writer.user_type(published));
                    findings.push(finding.fix(create.iter().flat_map(|create| schema.iter().chain([create])).cloned()));
                }
                None => {}
            }
        }
        self.findings.extend(findings);
    }

    fn compare_types(&self, published: &UserType, own: &UserType) -> Vec<Finding> {
        let (name, writer) = (&own.name, self.writer(&own.owner, &[]));
        match (&published.kind, &own.kind) {
            (TypeKind::Enum(labels), TypeKind::Enum(own)) => {
                let is_here = |label: &&String| own.iter().any(|it| it.1 == **label);
                let labels = labels.iter().map(|it| &it.1).collect_vec();
                let add = |(at, label): (usize, &&String)| {
                    let before = labels[at..].iter().copied().find(is_here).cloned();
                    let consequence = format!("Type {name} lacks the label {}, which will stop apply.", literal(label));
                    let add = TypeAlteration::AddLabel { label: (*label).clone(), before };
                    FindingKind::MissingType.error(name, consequence).fix([Statement::AlterType(name.clone(), add)])
                };
                labels.iter().enumerate().filter(|(_, label)| !is_here(label)).map(add).collect()
            }
            (TypeKind::Composite(attributes), TypeKind::Composite(own)) if attributes.len() != own.len() => {
                let [published, own] =
                    [attributes, own].map(|all| all.iter().map(|it| identifier(&it.name)).join(", "));
                let consequence =
                    format!("Type {name} has another number of attributes here, so a value will stop apply.");
                vec![FindingKind::TypeMismatch.error(name, consequence).sides(published, own)]
            }
            (TypeKind::Domain { base, checks }, TypeKind::Domain { checks: own, .. }) => {
                let add = |check: &Object| {
                    let add = |writer: Writer| {
                        Ok(Statement::AlterDomain(
                            name.clone(),
                            TypeAlteration::AddCheck(writer.domain_check(base, check)?, check.valid),
                        ))
                    };
                    missing(name, check).fix(fix(writer, add))
                };
                let drop = |check: &Object| {
                    let drop = TypeAlteration::AsForTable(Alteration::DropConstraint(check.name.clone()));
                    extra(name, check).fix([Statement::AlterDomain(name.clone(), drop)])
                };
                unmatched(checks, own).map(add).chain(unmatched(own, checks).map(drop)).collect()
            }
            _ => Vec::new(),
        }
    }

    pub(super) fn check_definitions(&mut self) {
        let mut findings = Vec::new();
        for table in self.forest.tables.iter().filter(|table| self.forest.route_within(table).is_some()) {
            self.local.server.allow_cancel();
            let Some(published) = table.definition.as_ref().filter(|it| !it.is_locked) else { continue };
            let Some(local) = self.counterpart(table.oid).or_else(|| self.local_of(table)) else { continue };
            let Some(own) = self.local.server.definition(&local).filter(|it| !it.is_locked) else { continue };
            let columns = self.local.columns(&local);
            let writer = self.writer(&local.owner, &columns);
            findings.extend(table.columns.iter().filter_map(|it| self.compare_definition(writer, &local, it)));

            // The checks of identities say what a key's absence does to rows.
            let is_compared = |it: &&Object| !it.inherited && !it.is_primary_key();
            let has_columns = |it: &&Object| it.columns.iter().all(|name| columns.iter().any(|own| own.name == *name));
            let lacking = unmatched(&published.objects, &own.objects).filter(|it| it.valid || it.index().is_none());
            for object in lacking.filter(is_compared).filter(has_columns) {
                let is_here = |table: &Name| self.local.named(table).is_some();
                let name = Name::new(&local.name.schema, &object.name);
                let name = if object.index().is_some() { self.local.free_name(&name, "") } else { name };
                let add = fix(writer, |writer| writer.object(&local.name, &name.name, object, object.valid));
                findings.push(
                    missing(&local.name, object)
                        .fix(add.filter(|_| object.foreign_key().is_none_or(|key| is_here(&key.name)))),
                );
            }
            let is_identity = |it: &Object| local.identity_index().is_some_and(|key| key.name == it.name);
            let refuses_rows = |it: &&Object| it.restricts() && it.foreign_key().is_none() && !is_identity(it);
            for object in unmatched(&own.objects, &published.objects).filter(is_compared).filter(refuses_rows) {
                let drop = match object.is_constraint() {
                    true => Alteration::DropConstraint(object.name.clone()).on(&local.name),
                    false => Statement::DropIndex(Name::new(&local.name.schema, &object.name)),
                };
                findings.push(extra(&local.name, object).fix([drop]));
            }
        }
        let is_missing = |name: &Name| self.local.named(name).is_none();
        for sequence in self.forest.sequences.iter().filter(|it| !it.is_identity && is_missing(&it.name)) {
            let (name, has_schema) = (&sequence.name, self.local.server.has_schema(&sequence.name.schema));
            let finding = FindingKind::MissingSequence.info(name, format!("Sequence {name} does not exist here."));
            findings.push(finding.fix(has_schema.then(|| Statement::CreateSequence(name.clone(), sequence.options))));
        }
        self.findings.extend(findings);
    }

    /// A column's default, NOT NULL, identity, generation and collation.
    fn compare_definition(&self, writer: Writer, local: &Table, published: &Column) -> Option<Finding> {
        let own = local.column(&published.name);
        let text = |it: &Column| {
            let collation = it.collation.as_ref().map(|name| format!("COLLATE {name}"));
            let default = it.default_text.as_ref().map(|text| format!("DEFAULT {text}"));
            let identity = it.identity.map(|generated| format!("{generated} AS IDENTITY"));
            let flags = [(it.generated, "GENERATED"), (it.not_null && published.not_null, "NOT NULL")];
            let flags = flags.into_iter().filter(|it| it.0).map(|it| it.1.to_owned());
            collation.into_iter().chain(default).chain(identity).chain(flags).join(" ")
        };
        // The checks of columns report one that is sent and missing, or generated only here.
        let own_text = own
            .filter(|own| own.generated <= published.generated)
            .map(text)
            .or(published.generated.then(String::new))?;
        // Babelfish prints some constants otherwise once they have been read again.
        let carried = || Column {
            default_text: published.default_text.as_ref().and_then(|it| writer.expression(it).ok()),
            ..published.clone()
        };
        (own_text != text(published)
            && (own.is_none_or(|it| it.default_text.is_none()) || own_text != text(&carried())))
        .then_some(())?;
        let (name, table) = (&published.name, &local.name);
        let mut statements = Vec::from_iter(
            own.filter(|own| published.not_null && !own.not_null)
                .map(|_| Alteration::SetNotNull(name.clone()).on(table)),
        );
        if let Some(default) = published
            .default_text
            .as_ref()
            .filter(|_| own.is_some_and(|own| own.default_text != published.default_text && own.identity.is_none()))
        {
            statements.extend(fix(writer, |writer| {
                Ok(Alteration::SetDefault(name.clone(), writer.expression(default)?).on(table))
            }));
        }
        let consequence = format!(
            "Column {} of {table} is defined differently here, which matters to writes on this server.",
            identifier(name)
        );
        let or_nothing = |text: String| if text.is_empty() { "nothing".to_owned() } else { text };
        Some(
            FindingKind::ColumnDefinition
                .info(table, consequence)
                .sides(or_nothing(text(published)), or_nothing(own_text))
                .fix(statements),
        )
    }
}

fn unmatched<'o>(objects: &'o [Object], others: &'o [Object]) -> impl Iterator<Item = &'o Object> {
    objects.iter().filter(|it| !others.iter().any(|other| other.stands_for(it)))
}

fn missing(holder: &Name, object: &Object) -> Finding {
    let kind = if object.is_constraint() { FindingKind::MissingConstraint } else { FindingKind::MissingIndex };
    let (noun, name) = (object.noun(), identifier(&object.name));
    kind.info(holder, format!("The {noun} {name} of {holder} exists only on the publisher.")).sides(name, "nothing")
}

fn extra(holder: &Name, object: &Object) -> Finding {
    let (noun, name) = (object.noun(), identifier(&object.name));
    let consequence =
        format!("The {noun} {name} of {holder} exists only here, so a row that breaks it will stop apply.");
    FindingKind::ExtraConstraint.info(holder, consequence).sides("nothing", name)
}
