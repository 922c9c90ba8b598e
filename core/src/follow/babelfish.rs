//! Which of Babelfish's partition functions and schemes to make or remove here, and which tables are to use them.
//!
//! A function never changes. The publisher can only drop it, after all that uses it, and make another of its name.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::Oid;
use crate::model::babelfish::{Babelfish, PartitionFunction, PartitionScheme, SchemeUse, bracket, is_same_name};

/// What has been the same on both servers. Nothing else is ever removed here.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FollowedPartitioning {
    functions: BTreeSet<[String; 2]>,
    schemes: BTreeSet<[String; 2]>,
    /// The local tables.
    tables: BTreeSet<Oid>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PartitioningChange {
    EndUse(SchemeUse),
    DropScheme(PartitionScheme),
    DropFunction(PartitionFunction),
    CreateFunction(PartitionFunction),
    CreateScheme(PartitionScheme),
    Use(SchemeUse),
}

impl PartitioningChange {
    /// The database, the object, and what happens to it in T-SQL's words.
    pub fn described(&self) -> (&str, &str, String) {
        let of_table = |it: &SchemeUse, verb| format!("{} {verb} {}", it.table_name(), bracket(&it.scheme));
        match self {
            Self::EndUse(it) => (&it.database, &it.table.name, of_table(it, "no longer uses")),
            Self::DropScheme(it) => (&it.database, &it.name, format!("DROP PARTITION SCHEME {}", bracket(&it.name))),
            Self::DropFunction(it) => {
                (&it.database, &it.name, format!("DROP PARTITION FUNCTION {}", bracket(&it.name)))
            }
            Self::CreateFunction(it) => (&it.database, &it.name, it.statement(None)),
            Self::CreateScheme(it) => (&it.database, &it.name, it.statement()),
            Self::Use(it) => (&it.database, &it.table.name, of_table(it, "uses")),
        }
    }
}

fn key(database: &str, name: &str) -> [String; 2] {
    [database, name].map(str::to_lowercase)
}

impl FollowedPartitioning {
    /// In lower case.
    pub fn databases(&self) -> impl Iterator<Item = &String> {
        self.functions.iter().map(|[database, _]| database)
    }

    /// `wanted` are the publisher's uses, each with the name and the OID of its local table. Only `databases` are changed.
    /// Afterwards `self` is what to store with the changes.
    pub fn plan(
        &mut self,
        published: &Babelfish,
        mut local: Babelfish,
        wanted: &[SchemeUse],
        databases: &BTreeSet<String>,
    ) -> Vec<PartitioningChange> {
        let is_chosen = |database: &String| databases.contains(&database.to_lowercase());
        local.functions.retain(|it| is_chosen(&it.database));
        local.schemes.retain(|it| is_chosen(&it.database));
        let mut changes = self.remove_outdated(published, &mut local, wanted);
        let (earlier, mut now) = (self.clone(), Self::default());
        for function in published.functions.iter().filter(|it| is_chosen(&it.database)) {
            if local.function(&function.database, &function.name).is_none() {
                local.functions.push(function.clone());
                changes.push(PartitioningChange::CreateFunction(function.clone()));
            }
            if !local.has_function(function) {
                continue;
            }
            now.functions.insert(key(&function.database, &function.name));
            for scheme in published.schemes_of(function) {
                if local.scheme(&scheme.database, &scheme.name).is_none() {
                    local.schemes.push(scheme.clone());
                    changes.push(PartitioningChange::CreateScheme(scheme.clone()));
                }
                now.schemes.extend(local.has_scheme(scheme).then(|| key(&scheme.database, &scheme.name)));
            }
        }
        for used in wanted.iter().filter(|it| now.schemes.contains(&key(&it.database, &it.scheme))) {
            let own = local.use_by(used);
            changes.extend(own.is_none().then(|| PartitioningChange::Use(used.clone())));
            now.tables.extend(used.oid.filter(|_| own.is_none_or(|own| is_same_name(&own.scheme, &used.scheme))));
        }
        // What had to stay is removed once it can be.
        now.functions.extend(earlier.functions.into_iter().filter(|[db, name]| local.function(db, name).is_some()));
        now.schemes.extend(earlier.schemes.into_iter().filter(|[db, name]| local.scheme(db, name).is_some()));
        now.tables.extend(local.uses.iter().filter_map(|it| it.oid).filter(|oid| earlier.tables.contains(oid)));
        *self = now;
        changes
    }

    /// A table that loses its scheme keeps its rows and its partitions.
    fn remove_outdated(
        &self,
        published: &Babelfish,
        local: &mut Babelfish,
        wanted: &[SchemeUse],
    ) -> Vec<PartitioningChange> {
        let is_old_function = |it: &PartitionFunction| {
            self.functions.contains(&key(&it.database, &it.name)) && !published.has_function(it)
        };
        let is_ours = |it: &SchemeUse| it.oid.is_none_or(|oid| self.tables.contains(&oid));
        let is_followed = |database: &str, scheme: &str| self.schemes.contains(&key(database, scheme));
        let can_go = |it: &PartitionScheme| is_followed(&it.database, &it.name) && local.uses_of(it).all(is_ours);
        let functions = local.functions.iter().filter(|it| is_old_function(it) && local.schemes_of(it).all(can_go));
        let functions = Vec::from_iter(functions.cloned());
        let is_old_scheme = |it: &&PartitionScheme| {
            !published.has_scheme(it)
                || local.function(&it.database, &it.function).is_some_and(|it| functions.contains(it))
        };
        let schemes = Vec::from_iter(local.schemes.iter().filter(is_old_scheme).filter(|it| can_go(it)).cloned());
        let ends = |it: &SchemeUse| {
            let has_moved = |other: &SchemeUse| other.oid == it.oid && !is_same_name(&other.scheme, &it.scheme);
            let has_no_scheme = local.scheme(&it.database, &it.scheme).is_some_and(|it| schemes.contains(it));
            is_followed(&it.database, &it.scheme)
                && is_ours(it)
                && (it.oid.is_none() || has_no_scheme || wanted.iter().any(has_moved))
        };
        let (ended, kept): (Vec<_>, _) = local.uses.iter().cloned().partition(ends);
        local.uses = kept;
        local.schemes.retain(|it| !schemes.contains(it));
        local.functions.retain(|it| !functions.contains(it));
        let ended = ended.into_iter().map(PartitioningChange::EndUse);
        let dropped = schemes.into_iter().map(PartitioningChange::DropScheme);
        ended.chain(dropped).chain(functions.into_iter().map(PartitioningChange::DropFunction)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Name;

    /// One function and its scheme, which these tables use.
    fn server(boundary: &str, tables: &[Oid]) -> Babelfish {
        let (database, values) = (|| "shop".to_owned(), vec![Some(boundary.to_owned())]);
        let used = |&oid: &Oid| {
            let table = Name::new("dbo", &format!("t{oid}"));
            SchemeUse { database: database(), scheme: "PS".into(), table, oid: Some(oid) }
        };
        Babelfish {
            functions: vec![PartitionFunction {
                database: database(),
                name: "PF".into(),
                values,
                ..Default::default()
            }],
            schemes: vec![PartitionScheme { database: database(), name: "ps".into(), function: "pf".into() }],
            uses: tables.iter().map(used).collect(),
            ..Default::default()
        }
    }

    fn plan(followed: &mut FollowedPartitioning, published: &Babelfish, local: Babelfish) -> String {
        let changes = followed.plan(published, local, &published.uses, &["shop".to_owned()].into());
        Vec::from_iter(changes.iter().map(|it| format!("{it:?}").split('(').take(1).collect::<String>())).join(" ")
    }

    #[test]
    fn a_function_is_replaced_only_if_it_was_followed_and_no_table_of_our_own_uses_it() {
        let (followed, remade) = (&mut Default::default(), server("2", &[8]));
        assert_eq!(plan(followed, &remade, server("1", &[])), "");
        assert_eq!(plan(followed, &server("1", &[7]), Babelfish::default()), "CreateFunction CreateScheme Use");
        assert_eq!(plan(followed, &server("1", &[7]), server("1", &[7])), "");
        assert_eq!(plan(followed, &remade, server("1", &[7, 9])), "");
        let expected = "EndUse DropScheme DropFunction CreateFunction CreateScheme Use";
        assert_eq!(plan(followed, &remade, server("1", &[7])), expected);
        assert_eq!(plan(followed, &Babelfish::default(), server("2", &[8])), "EndUse DropScheme DropFunction");
        assert_eq!(*followed, FollowedPartitioning::default());
    }
}
