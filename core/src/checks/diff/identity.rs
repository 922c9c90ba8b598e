//! Whether an UPDATE or a DELETE finds its row.
//!
//! The publisher's leaf decides which old values are logged, and the table that it is sent as which
//! are announced. The subscriber routes by its own partition keys, and looks up by its leaf's key.

use std::collections::HashSet;
use std::rc::Rc;

use super::differ::{Differ, Target, key_text};
use crate::model::{Identity, KeyPart, Kind, Table, UniqueIndex};
use crate::plan::finding::{Finding, FindingKind, Severity, Side};
use crate::plan::{Alteration, Overlay, Statement};
use crate::sql::{identifier, identifiers};

/// The columns that identify a row.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Columns<'t> {
    None,
    Key(&'t [String]),
    All,
}

impl<'t> Columns<'t> {
    fn published(table: &'t Table) -> Self {
        match table.identity_index() {
            Some(index) => Self::Key(&index.columns),
            None if table.identity == Identity::Full => Self::All,
            None => Self::None,
        }
    }

    /// Apply falls back on the primary key, whatever the identity.
    fn looked_up(local: &'t Table) -> Self {
        let index = local.identity_index().or(local.primary_key().filter(|key| !key.deferrable));
        index.map_or(Self::All, |index| Self::Key(&index.columns))
    }

    fn has(self, column: &str) -> bool {
        matches!(self, Self::Key(key) if key.iter().any(|own| own == column)) || self == Self::All
    }

    fn includes(self, other: Self) -> bool {
        match other {
            Self::Key(key) => key.iter().all(|column| self.has(column)),
            Self::All | Self::None => self == Self::All,
        }
    }

    fn text(self) -> String {
        match self {
            Self::None => "no identity".to_owned(),
            Self::Key(key) => format!("key ({})", identifiers(key)),
            Self::All => "whole row".to_owned(),
        }
    }
}

impl<'a> Differ<'a> {
    pub(super) fn check_identities(&mut self, targets: &[Target<'a>]) {
        for target in targets.iter().filter(|target| target.route.actions.update || target.route.actions.delete) {
            self.local.server.allow_cancel();
            let leaves = self.forest.subtree(target.table).into_iter().filter(|table| table.logs_rows());
            let (bare, identified): (Vec<_>, Vec<_>) =
                leaves.partition(|leaf| Columns::published(leaf) == Columns::None);
            let fault = self.identity_fault(target, &identified);
            let is_mended = fault.iter().flat_map(|fault| &fault.fix).any(|fix| fix.side == Side::Publisher);
            self.findings.extend(fault);
            self.findings.extend(self.refused_writes(target, &bare).filter(|_| !is_mended));
        }
    }

    fn identity_fault(&self, target: &Target, leaves: &[&'a Table]) -> Option<Finding> {
        let (name, announced) = (&target.table.name, Columns::published(target.table));
        let on_publisher = |severity, consequence, logged: Columns, needed: String| {
            let finding =
                Finding::new(severity, FindingKind::ReplicaIdentity, name, consequence).sides(logged.text(), needed);
            Some(finding.fix_on(Side::Publisher, self.log_whole_rows(target)))
        };
        let first = leaves.first()?;
        if announced == Columns::None {
            let consequence = format!(
                "Changes of {} are sent as {name}, which has no replica identity, so the first UPDATE or DELETE will \
                 stop apply.",
                first.name
            );
            return on_publisher(Severity::Error, consequence, announced, "needs an identity".to_owned());
        }

        let ways = self.ways(target, leaves);
        let root = self.forest.root(target.table);
        let is_sent = |column: &str| root.column(column).is_some_and(|column| target.route.sends(column));
        for (leaf, local) in &ways {
            let logged = Columns::published(leaf);
            let below = self.local.lineage(local).take_while(|table| table.oid != target.local.oid);
            for level in below.filter_map(|table| self.local.parent(&table)) {
                let Some(column) = level.key_columns().find(|column| is_sent(column) && !logged.has(column)) else {
                    continue;
                };
                let consequence = format!(
                    "Table {} is partitioned by {}, whose old value {} does not log, so a DELETE or an UPDATE of it \
                     will stop apply or miss its row.",
                    level.name,
                    identifier(column),
                    leaf.name
                );
                let severity = if target.route.actions.delete { Severity::Error } else { Severity::Warning };
                return on_publisher(severity, consequence, logged, key_text(&level));
            }
        }
        if let Some(finding) = self.unusable_keys(target, announced, &is_sent) {
            return Some(finding);
        }
        let (leaf, local) = ways.iter().find(|(leaf, local)| {
            !self.handled.contains(&(FindingKind::ReplicaIdentity, local.oid))
                && !Columns::published(leaf).includes(Columns::looked_up(local))
        })?;
        let consequence = format!(
            "Table {} logs less of an old row than {} is searched by, so updates and deletes will miss their rows.",
            leaf.name, local.name
        );
        on_publisher(Severity::Error, consequence, Columns::published(leaf), Columns::looked_up(local).text())
    }

    /// Published leaves and the local ones that their rows can reach. Of leaves that are alike, one stands for all.
    fn ways(&self, target: &Target, leaves: &[&'a Table]) -> Vec<(&'a Table, Rc<Table>)> {
        let (mut seen, mut ways) = (HashSet::new(), Vec::new());
        for &leaf in leaves {
            let below = self.forest.lineage(leaf).take_while(|table| table.oid != target.table.oid);
            let holder = below.filter_map(|table| self.counterpart(table.oid)).next();
            let holder = holder.unwrap_or_else(|| target.local.clone());
            if seen.insert((holder.oid, Columns::published(leaf))) {
                let locals = self.local.leaves(&holder).into_iter().filter(|local| local.kind == Kind::Plain);
                // A twin takes only the rows of its own original.
                let locals = locals.filter(|local| local.oid == holder.oid || self.original(local).is_none());
                ways.extend(locals.map(|local| (leaf, local)));
            }
        }
        ways
    }

    fn unusable_keys(&self, target: &Target, announced: Columns, is_sent: &dyn Fn(&str) -> bool) -> Option<Finding> {
        let is_usable = |key: Columns| {
            announced.includes(key) && !matches!(key, Columns::Key(key) if !key.iter().all(|column| is_sent(column)))
        };
        let mut unusable = self.local.leaves(&target.local);
        unusable.retain(|local| {
            local.kind == Kind::Plain
                && !Overlay::is_planned(local)
                && !self.handled.contains(&(FindingKind::ReplicaIdentity, local.oid))
                && !is_usable(Columns::looked_up(local))
        });
        let first = unusable.first()?;
        let (own, problem) = match Columns::looked_up(first) {
            key @ Columns::Key(_) => (key.text(), "a key with a column that is not in the published identity"),
            _ => ("no key".to_owned(), "no key"),
        };
        let fix = match announced {
            Columns::Key(key) if self.may_share_key(&target.local, key) => self.give_key(&target.local, key),
            Columns::Key(key) => unusable.iter().flat_map(|local| self.give_key(local, key)).collect(),
            _ => Vec::new(),
        };
        let consequence =
            format!("Table {} has {problem} here, so the first UPDATE or DELETE will stop apply.", first.name);
        let finding = Finding::new(Severity::Error, FindingKind::ReplicaIdentity, &target.local.name, consequence);
        Some(finding.sides(announced.text(), own).fix(fix))
    }

    /// Whether the whole tree can have this primary key, which later leaves then inherit.
    fn may_share_key(&self, top: &Rc<Table>, key: &[String]) -> bool {
        let is_in_key = |part: &KeyPart| part.column.as_ref().is_some_and(|column| key.contains(column));
        self.local.subtree(top).iter().all(|table| {
            table.kind != Kind::Foreign
                && table.identity_index().or(table.primary_key()).is_none_or(|own| own.primary && own.columns == key)
                && table.key.iter().flat_map(|own| &own.parts).all(is_in_key)
        })
    }

    fn give_key(&self, local: &Table, key: &[String]) -> Vec<Statement> {
        let (table, columns) = (&local.name, key.to_vec());
        if local.primary_key().is_none() && local.identity_index().is_none() {
            return vec![Alteration::AddKey { name: None, primary: true, columns }.on(table)];
        }
        let fits = |index: &&UniqueIndex| !index.deferrable && index.columns == key;
        let existing = local.unique_indexes.iter().find(fits).map(|index| index.name.clone());
        let index = existing.clone().unwrap_or_else(|| self.local.free_name(table, "_identity").name);
        let create =
            Statement::CreateUniqueIndex { name: index.clone(), table: table.clone(), columns: columns.clone() };
        existing
            .is_none()
            .then_some(create)
            .into_iter()
            .chain([Alteration::UseIndex { index, columns }.on(table)])
            .collect()
    }

    /// Nothing where a column is not sent: the publisher would then refuse its own writes.
    fn log_whole_rows(&self, target: &Target) -> Vec<Statement> {
        let may_be_unsent = |generated: bool| generated && self.forest.server_version() < 180000;
        let has_list = |table: &Table| {
            let mut members = self.forest.publications().iter().filter_map(|it| it.tables.get(&table.oid));
            members.any(|member| member.columns.is_some())
        };
        let mut columns = self.forest.root(target.table).columns.iter();
        let allowed =
            !has_list(target.table) && columns.all(|it| target.route.sends(it) || may_be_unsent(it.generated));
        let mut tables = self.forest.subtree(target.table);
        tables.retain(|it| it.identity != Identity::Full && (it.logs_rows() || it.oid == target.table.oid));
        tables.iter().filter(|_| allowed).map(|table| Alteration::SetIdentity(Identity::Full).on(&table.name)).collect()
    }

    fn refused_writes(&self, target: &Target, bare: &[&Table]) -> Option<Finding> {
        let first = bare.first()?;
        let others = if bare.len() > 1 { format!(" and {} more of its tree", bare.len() - 1) } else { String::new() };
        let consequence = format!(
            "The publisher will refuse UPDATE and DELETE on {}{others}, for want of a replica identity.",
            first.name
        );
        let has_key = |leaf: &&Table| leaf.primary_key().is_some_and(|key| !key.deferrable);
        let fix = match bare.iter().all(has_key) && Columns::published(target.table) != Columns::All {
            true => bare.iter().map(|leaf| Alteration::SetIdentity(Identity::Default).on(&leaf.name)).collect(),
            false => self.log_whole_rows(target),
        };
        let finding = Finding::new(Severity::Warning, FindingKind::ReplicaIdentity, &first.name, consequence);
        Some(Finding { publisher: Some(Columns::None.text()), ..finding }.fix_on(Side::Publisher, fix))
    }
}
