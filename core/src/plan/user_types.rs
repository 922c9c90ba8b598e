//! Enums, domains and composite types. One is made when a column needs it or its whole schema is published, and followed from then on.

use itertools::Itertools;

use super::alteration::TypeAlteration;
use super::clause::{Carried, Writer};
use super::followed::{Shared, SharedObject};
use super::planner::{Need, Planner};
use super::{Action, Alteration, Statement, report};
use crate::model::{Column, Name, Object, Oid, Table, TypeKind, UserType};
use crate::sql::identifier;

type Labels = [(Oid, String)];

impl<'a> Planner<'a> {
    /// The local type that stands for it, with the published one as last followed.
    fn followed_type(&self, published: &UserType) -> Option<(UserType, UserType)> {
        let (server, map) = (self.local.server, self.local.server.table_map());
        if let Some(Shared { published: SharedObject::Type(seen), local: Some(local), dropped: false }) =
            map.shared(published.oid)
            && let Some(own) = server.user_type(local)
        {
            return Some((own, seen));
        }
        let namesake = server.type_named(&published.name).filter(|&oid| map.shared_of_local(oid).is_none())?;
        Some((server.user_type(namesake)?, published.clone()))
    }

    pub(super) fn follow_type(&mut self, published: &UserType) {
        let Some((own, mut seen)) = self.followed_type(published).filter(|_| !self.unsettled.contains(&published.oid))
        else {
            return;
        };
        if matches!(published.kind, TypeKind::Other { .. }) {
            return;
        }
        if seen.name != published.name && own.name == seen.name {
            return self.rename_type(published, &own, seen);
        }
        seen.name.clone_from(&published.name);
        // Rows that are queued have the old labels and attributes.
        let refusal = self.request.evidence.refusal.as_deref();
        let may_reshape = |sign: &str| {
            self.allows(Need::Passed, published.oid) || refusal.is_some_and(|it| it.is_empty() || it.contains(sign))
        };
        let (early, late) = match (&mut seen.kind, &published.kind, &own.kind) {
            (TypeKind::Enum(seen), TypeKind::Enum(now), TypeKind::Enum(own)) => {
                let renamed = now.iter().filter(|(oid, label)| seen.iter().any(|it| it.0 == *oid && it.1 != *label));
                let is_due = renamed.clone().any(|(_, label)| may_reshape(&format!("\"{label}\"")));
                let is_waiting = !is_due && renamed.count() > 0;
                (follow_labels(seen, now, own, is_due), is_waiting)
            }
            (TypeKind::Composite(seen), TypeKind::Composite(now), TypeKind::Composite(own_attributes)) => {
                let shape = |all: &[Column]| all.iter().map(|it| (it.number, it.name.clone())).collect_vec();
                if shape(seen) == shape(now) || !may_reshape("") {
                    (Vec::new(), shape(seen) != shape(now))
                } else {
                    let Some(alterations) = self.follow_attributes(published, &own, seen, own_attributes) else {
                        return;
                    };
                    seen.clone_from(now);
                    (alterations, false)
                }
            }
            (
                TypeKind::Domain { base: seen, checks },
                TypeKind::Domain { base, checks: now },
                TypeKind::Domain { base: own, checks: own_checks },
            ) => {
                let gone = checks.extract_if(.., |it| now.iter().all(|now| (now.oid, &now.name) != (it.oid, &it.name)));
                let gone = gone.filter(|it| own_checks.iter().any(|own| own.name == it.name));
                let mut alterations =
                    gone.map(|it| TypeAlteration::AsForTable(Alteration::DropConstraint(it.name))).collect_vec();
                if seen.not_null && !base.not_null {
                    seen.not_null = false;
                    alterations.extend(own.not_null.then_some(TypeAlteration::SetNotNull(false)));
                }
                (alterations, false)
            }
            _ => (Vec::new(), false),
        };
        let is_altered = !early.is_empty();
        early.into_iter().for_each(|alteration| self.alter_type(&own, alteration));
        self.local.remember_shared(Shared::new(SharedObject::Type(seen.clone()), Some(own.oid)));
        let (action, need) =
            if is_altered { (Action::AlterType, Need::Nothing) } else { (Action::Remember, Need::Stuck) };
        let need = if refusal.is_some() { Need::Stuck } else { need };
        self.plan.again |= self.finish(published.oid, action, &own.name, need) && is_altered;
        if late {
            self.local.store_shared(Shared::new(SharedObject::Type(seen), Some(own.oid)));
            self.finish(published.oid, Action::AlterType, &own.name, Need::Passed);
        } else if !is_altered && self.makes_additions() {
            self.add_to_domain(published, &own, seen);
        }
    }

    fn alter_type(&mut self, own: &UserType, alteration: TypeAlteration) {
        self.mention_types();
        self.local.mention(&own.name);
        let alter =
            if matches!(own.kind, TypeKind::Domain { .. }) { Statement::AlterDomain } else { Statement::AlterType };
        self.local.run_as(&own.owner, alter(own.name.clone(), alteration));
    }

    fn move_type(&mut self, from: &Name, to: &Name) {
        let alter =
            |name: &Name, alteration| Statement::AlterType(name.clone(), TypeAlteration::AsForTable(alteration));
        if from.name != to.name {
            self.local.run(alter(from, Alteration::Rename(to.name.clone())));
        }
        if from.schema != to.schema {
            self.local.ensure_schema(&to.schema);
            self.local.run(alter(&Name::new(&from.schema, &to.name), Alteration::SetSchema(to.schema.clone())));
        }
        self.local.claim_name(to);
    }

    /// Renames the local type that has this name and stands for another. Returns false if the name stays taken for now.
    fn free_type_name(&mut self, name: &Name) -> bool {
        let Some(holder) = self.local.server.type_named(name) else { return true };
        let Some(mut shared) = self.settled_shared(holder) else { return false };
        let SharedObject::Type(seen) = &mut shared.published else { return false };
        seen.name = self.local.free_name(name, "_old");
        self.move_type(name, &seen.name);
        self.unsettled.extend([seen.oid, seen.array]);
        self.local.store_shared(shared);
        true
    }

    fn rename_type(&mut self, published: &UserType, own: &UserType, seen: UserType) {
        if self.check_schema(&published.name).is_ok() && self.free_type_name(&published.name) {
            self.move_type(&own.name, &published.name);
            let seen = UserType { name: published.name.clone(), ..seen };
            self.local.store_shared(Shared::new(SharedObject::Type(seen), Some(own.oid)));
            self.finish(published.oid, Action::AlterType, &published.name, Need::Nothing);
            self.unsettled.insert(published.array);
            self.note_unsettled(published.oid, Need::Nothing);
        }
    }

    /// `None` while a type that it needs is missing.
    fn follow_attributes(
        &mut self,
        published: &UserType,
        own: &UserType,
        seen: &[Column],
        attributes: &[Column],
    ) -> Option<Vec<TypeAlteration>> {
        let (now, mut names) = (published.parts(), attributes.iter().map(|it| it.name.clone()).collect_vec());
        if names.iter().eq(now.iter().map(|it| &it.name)) && seen.len() != now.len() {
            return Some(Vec::new());
        }
        let added = now.iter().filter(|it| seen.iter().all(|seen| seen.number != it.number)).collect_vec();
        let holder = Table { oid: published.oid, ..Table::default() };
        self.supply_types(&holder, &added, Need::Stuck).then_some(())?;
        let mut alterations = Vec::new();
        for was in seen.iter().filter(|was| attributes.iter().any(|it| it.name == was.name)) {
            match now.iter().find(|it| it.number == was.number) {
                Some(it) if it.name == was.name || names.contains(&it.name) => continue,
                Some(it) => {
                    alterations.push(TypeAlteration::RenameAttribute(was.name.clone(), it.name.clone()));
                    names.push(it.name.clone());
                }
                None => alterations.push(TypeAlteration::DropAttribute(was.name.clone())),
            }
            names.retain(|name| *name != was.name);
        }
        for attribute in added.into_iter().filter(|it| !names.contains(&it.name)) {
            let new = self.writer(&own.owner, &[]).column(attribute);
            let refuse = |cause: String| {
                self.report(report::not_carried(&own.name, &format!("type {}", own.name), &cause, true))
            };
            alterations.push(TypeAlteration::AddAttribute(new.map_err(refuse).ok()?));
        }
        Some(alterations)
    }

    /// A domain's new default, NOT NULL and checks. `seen` gains those that are returned.
    fn domain_additions(
        &mut self,
        published: &UserType,
        own: &UserType,
        seen: &mut UserType,
        reports: bool,
    ) -> Vec<TypeAlteration> {
        let mut alterations = Vec::new();
        let (
            TypeKind::Domain { base, checks },
            TypeKind::Domain { base: own_base, checks: own_checks },
            TypeKind::Domain { base: was, checks: followed },
        ) = (&published.kind, &own.kind, &mut seen.kind)
        else {
            return alterations;
        };
        let (writer, name) = (self.writer(&own.owner, &[]), &own.name);
        let mut carry = |what: String, write: &dyn Fn(Writer) -> Carried<TypeAlteration>| match write(writer) {
            Ok(alteration) => {
                alterations.push(alteration);
                true
            }
            Err(cause) => {
                let fix = writer.quoted(|writer| Ok(Statement::AlterDomain(name.clone(), write(writer)?)));
                let finding = report::not_carried(name, &format!("{what} of domain {name}"), &cause, false);
                self.plan.findings.extend(reports.then(|| finding.fix(fix)));
                false
            }
        };
        let default = |writer: Writer| {
            Ok(TypeAlteration::SetDefault(base.default_text.as_ref().map(|it| writer.expression(it)).transpose()?))
        };
        let takes_default = base.default_text != was.default_text && own_base.default_text == was.default_text;
        if !takes_default || carry("the default".to_owned(), &default) {
            was.default_text.clone_from(&base.default_text);
        }
        if base.not_null && !std::mem::replace(&mut was.not_null, true) && !own_base.not_null {
            carry("NOT NULL".to_owned(), &|_| Ok(TypeAlteration::SetNotNull(true)));
        }
        // Apply reads each value anew, so it would refuse the older ones that the publisher has not validated.
        for check in checks.iter().filter(|it| it.valid && followed.iter().all(|was| was.oid != it.oid)).collect_vec() {
            let add = |writer: Writer| Ok(TypeAlteration::AddCheck(writer.domain_check(base, check)?, check.valid));
            let is_here = own_checks.iter().any(|it: &Object| it.name == check.name);
            if is_here || carry(format!("constraint {}", identifier(&check.name)), &add) {
                followed.push(check.clone());
            }
        }
        alterations
    }

    fn add_to_domain(&mut self, published: &UserType, own: &UserType, mut seen: UserType) {
        let earlier = seen.clone();
        let alterations = self.domain_additions(published, own, &mut seen, true);
        let action = if alterations.is_empty() { Action::Remember } else { Action::Define };
        if seen != earlier {
            alterations.into_iter().for_each(|alteration| self.alter_type(own, alteration));
            self.local.store_shared(Shared::new(SharedObject::Type(seen), Some(own.oid)));
            self.finish(published.oid, action, &own.name, Need::Passed);
        }
    }

    /// Makes those types of the columns that are missing here. Returns whether the columns can be made in this pass.
    pub(super) fn supply_types(&mut self, user: &Table, columns: &[&Column], need: Need) -> bool {
        let types = &self.request.publisher.types;
        let used = columns.iter().filter_map(|column| types.iter().find(|it| it.is_type_of(column)));
        let is_ready = used.unique_by(|it| it.oid).map(|it| self.supply_type(user, it, need)).collect_vec();
        let is_ready = is_ready.into_iter().all(|it| it) || self.request.previews;
        if !is_ready {
            self.unsettled.insert(user.oid);
        }
        is_ready
    }

    /// For one that no row may need, so it is no finding if it cannot be made.
    pub(super) fn offer_type(&mut self, published: &UserType) {
        if !matches!(published.kind, TypeKind::Other { .. }) {
            let earlier = self.plan.findings.len();
            self.supply_type(&Table { oid: published.oid, ..Table::default() }, published, Need::Passed);
            self.plan.findings.truncate(earlier);
        }
    }

    fn supply_type(&mut self, user: &Table, published: &UserType, need: Need) -> bool {
        let is_settled = !self.unsettled.contains(&published.oid);
        if !is_settled || self.request.previews || self.followed_type(published).is_some() {
            return is_settled;
        }
        // This also ends a circle in a description that is made up.
        self.unsettled.insert(published.oid);
        if !self.supply_types(user, &published.parts().iter().collect_vec(), need) {
            return false;
        }
        let (name, owner) = (&published.name, self.local.server.owner_for(&published.owner));
        let writer = self.writer(&owner, &[]);
        let create = match self.check_schema(name).and_then(|()| writer.user_type(published)) {
            Ok(create) => create,
            Err(cause) => {
                let fix = writer.quoted(|writer| writer.user_type(published));
                self.report(report::not_carried(name, &format!("type {name}"), &cause, true).fix(fix));
                return false;
            }
        };
        if !self.free_type_name(name) {
            return false;
        }
        self.local.ensure_schema(&name.schema);
        self.local.run(create);
        let mut seen = published.clone();
        if let TypeKind::Domain { base, checks } = &mut seen.kind {
            (base.not_null, base.default_text, *checks) = (false, None, Vec::new());
        }
        // Once an array of a domain is stored, PostgreSQL lets it have no further constraint.
        let made = UserType { owner: owner.clone(), ..seen.clone() };
        let additions = self.request.ddl.is_all().then(|| self.domain_additions(published, &made, &mut seen, false));
        additions.into_iter().flatten().for_each(|it| self.local.run(Statement::AlterDomain(name.clone(), it)));
        let give = Statement::AlterType(name.clone(), TypeAlteration::AsForTable(Alteration::SetOwner(owner)));
        self.if_possible(|planner| planner.local.run(give));
        self.local.store_shared(Shared::new(SharedObject::Type(seen), None));
        if self.finish(user.oid, Action::CreateType, name, need) {
            self.plan.again = true;
        } else {
            self.unsettled.remove(&published.oid);
        }
        false
    }
}

/// With `renames`, the labels that the publisher has renamed get their new names. `seen` is brought up to date.
fn follow_labels(seen: &mut Vec<(Oid, String)>, now: &Labels, own: &Labels, renames: bool) -> Vec<TypeAlteration> {
    let (mut labels, mut alterations) = (own.iter().map(|it| it.1.clone()).collect_vec(), Vec::new());
    let is_followed_already = labels.iter().eq(now.iter().map(|it| &it.1));
    let mut rename = |labels: &mut Vec<String>, at: usize, to: String| {
        alterations.push(TypeAlteration::RenameLabel(std::mem::replace(&mut labels[at], to.clone()), to));
    };
    for (oid, was) in seen.iter_mut().filter(|_| renames) {
        let Some((_, label)) = now.iter().find(|it| it.0 == *oid && it.1 != *was) else { continue };
        if let Some(at) = own.iter().position(|it| it.1 == *was).filter(|_| !is_followed_already) {
            if let Some(holder) = labels.iter().position(|it| it == label) {
                let free = Name::new("", label).first_free("_old", |free| !labels.contains(&free.name));
                rename(&mut labels, holder, free.name);
            }
            rename(&mut labels, at, label.clone());
        }
        was.clone_from(label);
    }
    // From the last, so that each has a label to go before.
    let mut before = None;
    for (oid, label) in now.iter().rev() {
        let was = seen.iter().find(|it| it.0 == *oid).map(|it| it.1.clone());
        if was.is_none() && seen.iter().any(|it| it.1 == *label) {
            continue;
        }
        let present = was.clone().unwrap_or_else(|| label.clone());
        if present == *label && !labels.contains(label) {
            alterations.push(TypeAlteration::AddLabel { label: label.clone(), before: before.clone() });
            labels.push(label.clone());
        }
        seen.extend(was.is_none().then(|| (*oid, label.clone())));
        before = Some(present).filter(|it| labels.contains(it)).or(before);
    }
    alterations
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(labels: &mut Vec<String>, alterations: Vec<TypeAlteration>) {
        for alteration in alterations {
            let place = |label: &String| labels.iter().position(|it| it == label);
            match alteration {
                TypeAlteration::AddLabel { label, before } => {
                    assert_eq!(place(&label), None);
                    labels.insert(before.map_or(labels.len(), |it| place(&it).unwrap()), label);
                }
                TypeAlteration::RenameLabel(from, to) => {
                    assert_eq!(place(&to), None);
                    let at = place(&from).unwrap();
                    labels[at] = to;
                }
                other => panic!("{other}"),
            }
        }
    }

    #[test]
    fn after_any_additions_and_renames_each_label_has_the_publishers_name_and_place() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let mut seen = Vec::from_iter((1..4).map(|oid| (oid, oid.to_string())));
            let (mut now, mut labels) = (seen.clone(), seen.iter().map(|it| it.1.clone()).collect_vec());
            for oid in 4..random.u32(4..12) {
                let (label, at) = (random.u32(1..8).to_string(), random.usize(..now.len()));
                match now.iter().all(|it| it.1 != label).then(|| random.bool()) {
                    Some(true) => now.insert(at + random.usize(..2), (oid, label)),
                    Some(false) => now[at].1 = label,
                    None => {}
                }
            }
            for renames in [false, true] {
                let own = labels.iter().map(|label| (0, label.clone())).collect_vec();
                run(&mut labels, follow_labels(&mut seen, &now, &own, renames));
            }
            assert_eq!(labels, now.iter().map(|it| it.1.clone()).collect_vec(), "{now:?}");
            assert_eq!(seen.into_iter().sorted().collect_vec(), now.into_iter().sorted().collect_vec());
        }
    }
}
