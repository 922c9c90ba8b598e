//! Whether an UPDATE or a DELETE finds its row.
//!
//! The publisher logs the old values of the leaf's replica identity, but announces the identity of the
//! table that the leaf is sent as. The subscriber routes a change by its own partition keys, and then
//! searches by its own leaf's key.

use std::collections::HashSet;
use std::rc::Rc;

use super::differ::{Differ, Target, key_text};
use crate::checks::identity::{KeyColumns, has_usable_primary_key, set_full};
use crate::model::{Identity, KeyPart, Kind, Table, UniqueIndex};
use crate::plan::{Alteration, Finding, FindingKind, Overlay, Severity, Side, Statement};
use crate::sql::{identifier, identifiers};

impl<'t> KeyColumns<'t> {
    /// The columns by which apply searches a local table. It falls back on the primary key, whatever the identity.
    fn looked_up(local: &'t Table) -> Self {
        let index = local.identity_index().or(local.primary_key().filter(|key| !key.deferrable));
        index.map_or(Self::All, |index| Self::Columns(&index.columns))
    }

    fn text(self) -> String {
        match self {
            Self::None => "no identity".to_owned(),
            Self::Columns(key) => format!("key ({})", identifiers(key)),
            Self::All => "whole row".to_owned(),
        }
    }
}

impl<'a> Differ<'a> {
    pub(super) fn check_identities(&mut self, targets: &[Target<'a>]) {
        for target in targets.iter().filter(|target| target.route.actions.update || target.route.actions.delete) {
            self.local.server.allow_cancel();
            let leaves = self.forest.subtree(target.table).into_iter().filter(|table| table.logs_rows());
            let (keyless, identified): (Vec<_>, Vec<_>) =
                leaves.partition(|leaf| KeyColumns::published(leaf) == KeyColumns::None);
            let fault = self.identity_fault(target, &identified);
            let is_fixed = fault.iter().flat_map(|fault| &fault.fix).any(|fix| fix.side == Side::Publisher);
            self.findings.extend(fault);
            self.findings.extend(self.refused_writes(target, &keyless).filter(|_| !is_fixed));
        }
    }

    fn identity_fault(&self, target: &Target, leaves: &[&'a Table]) -> Option<Finding> {
        let (name, announced) = (&target.table.name, KeyColumns::published(target.table));
        let on_publisher = |severity, consequence, logged: KeyColumns, needed: String| {
            let finding =
                FindingKind::ReplicaIdentity.finding(severity, name, consequence).sides(logged.text(), needed);
            Some(finding.fix_on(Side::Publisher, self.log_whole_rows(target)))
        };
        let first = leaves.first()?;
        if announced == KeyColumns::None {
            let consequence = format!(
                "Changes of {} are sent as {name}, which has no replica identity, so the first UPDATE or DELETE will \
                 stop apply.",
                first.name
            );
            return on_publisher(Severity::Error, consequence, announced, "needs an identity".to_owned());
        }

        let leaf_pairs = self.leaf_pairs(target, leaves);
        let root = self.forest.root(target.table);
        let is_sent = |column: &str| root.column(column).is_some_and(|column| target.route.sends(column));
        for (leaf, local) in &leaf_pairs {
            let logged = KeyColumns::published(leaf);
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
        let (leaf, local) = leaf_pairs.iter().find(|(leaf, local)| {
            !self.handled.contains(&(FindingKind::ReplicaIdentity, local.oid))
                && !KeyColumns::published(leaf).includes(KeyColumns::looked_up(local))
        })?;
        let consequence = format!(
            "Table {} logs less of an old row than {} is searched by, so updates and deletes will miss their rows.",
            leaf.name, local.name
        );
        on_publisher(Severity::Error, consequence, KeyColumns::published(leaf), KeyColumns::looked_up(local).text())
    }

    /// Pairs of a published leaf and a local leaf that its rows can reach. Published leaves with the same
    /// identity and the same local destination are listed once.
    fn leaf_pairs(&self, target: &Target, leaves: &[&'a Table]) -> Vec<(&'a Table, Rc<Table>)> {
        let (mut seen, mut leaf_pairs) = (HashSet::new(), Vec::new());
        for &leaf in leaves {
            let below = self.forest.lineage(leaf).take_while(|table| table.oid != target.table.oid);
            let holder = below.filter_map(|table| self.counterpart(table.oid)).next().unwrap_or(target.local.clone());
            if seen.insert((holder.oid, KeyColumns::published(leaf))) {
                let locals = self.local.leaves(&holder).into_iter().filter(|local| local.kind == Kind::Plain);
                // A leaf that mirrors a published one takes only that one's rows.
                let locals = locals.filter(|local| local.oid == holder.oid || self.original(local).is_none());
                leaf_pairs.extend(locals.map(|local| (leaf, local)));
            }
        }
        leaf_pairs
    }

    fn unusable_keys(&self, target: &Target, announced: KeyColumns, is_sent: &dyn Fn(&str) -> bool) -> Option<Finding> {
        let is_usable = |key: KeyColumns| {
            announced.includes(key)
                && !matches!(key, KeyColumns::Columns(key) if !key.iter().all(|column| is_sent(column)))
        };
        let mut unusable = self.local.leaves(&target.local);
        unusable.retain(|local| {
            local.kind == Kind::Plain
                && !Overlay::is_planned(local)
                && !self.handled.contains(&(FindingKind::ReplicaIdentity, local.oid))
                && !is_usable(KeyColumns::looked_up(local))
        });
        let first = unusable.first()?;
        let (own, problem) = match KeyColumns::looked_up(first) {
            key @ KeyColumns::Columns(_) => (key.text(), "a key with a column that is not in the published identity"),
            _ => ("no key".to_owned(), "no key"),
        };
        let fix = match announced {
            KeyColumns::Columns(key) if self.may_share_key(&target.local, key) => self.give_key(&target.local, key),
            KeyColumns::Columns(key) => unusable.iter().flat_map(|local| self.give_key(local, key)).collect(),
            _ => Vec::new(),
        };
        let consequence =
            format!("Table {} has {problem} here, so the first UPDATE or DELETE will stop apply.", first.name);
        let finding = FindingKind::ReplicaIdentity.error(&target.local.name, consequence);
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
        let use_index = Alteration::UseIndex { index, columns }.on(table);
        if existing.is_some() { vec![use_index] } else { vec![create, use_index] }
    }

    /// Sets `REPLICA IDENTITY FULL` on the target and its leaves.
    fn log_whole_rows(&self, target: &Target) -> Vec<Statement> {
        let tables = self.forest.subtree(target.table);
        let related: Vec<_> = self.forest.lineage(target.table).chain(tables.iter().copied()).collect();
        let tables = tables.into_iter().filter(|table| table.logs_rows() || table.oid == target.table.oid);
        set_full(self.forest, tables, &related, &self.forest.root(target.table).columns)
    }

    fn refused_writes(&self, target: &Target, keyless: &[&Table]) -> Option<Finding> {
        let first = keyless.first()?;
        let others =
            if keyless.len() > 1 { format!(" and {} more of its tree", keyless.len() - 1) } else { String::new() };
        let consequence = format!(
            "The publisher will refuse UPDATE and DELETE on {}{others}, for want of a replica identity.",
            first.name
        );
        let have_keys = keyless.iter().all(|leaf| has_usable_primary_key(leaf));
        let fix = match have_keys && KeyColumns::published(target.table) != KeyColumns::All {
            true => keyless.iter().map(|leaf| Alteration::SetIdentity(Identity::Default).on(&leaf.name)).collect(),
            false => self.log_whole_rows(target),
        };
        let finding = FindingKind::ReplicaIdentity.warning(&first.name, consequence);
        Some(Finding { publisher: Some(KeyColumns::None.text()), ..finding }.fix_on(Side::Publisher, fix))
    }
}
