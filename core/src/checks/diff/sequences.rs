//! Sequences, which do not replicate.

use std::collections::{BTreeSet, HashMap};

use super::{Differ, Target};
use crate::model::{Oid, Sequence};
use crate::plan::finding::{Finding, Severity, Side};
use crate::sql::literal;

fn by_table(sequences: &[Sequence]) -> HashMap<Oid, Vec<&Sequence>> {
    let mut tables: HashMap<_, Vec<_>> = HashMap::new();
    sequences.iter().for_each(|sequence| tables.entry(sequence.table).or_default().push(sequence));
    tables
}

impl Differ<'_> {
    /// Only a write on the subscriber is hurt, so every healthy pair has these.
    pub(super) fn check_sequences(&mut self, targets: &[Target], local: &[Sequence]) {
        let (published, local) = (by_table(&self.forest.extras().sequences), by_table(local));
        if published.is_empty() {
            return;
        }
        let roots = |target: &Target| (self.forest.root(target.table).oid, self.local.root(&target.local).oid);
        let mut seen = BTreeSet::new();
        for (root, own_root) in targets.iter().map(roots).collect::<BTreeSet<_>>() {
            for sequence in published.get(&root).into_iter().flatten() {
                let own = local.get(&own_root).into_iter().flatten().find(|own| own.column == sequence.column);
                let finding = own.and_then(|own| behind(sequence, own));
                self.findings.extend(finding.filter(|finding| seen.insert(finding.relation.clone())));
            }
        }
    }
}

fn behind(published: &Sequence, own: &Sequence) -> Option<Finding> {
    let (name, ahead) = (&own.name, published.last_value?);
    let (is_behind, operator) = match own.increment > 0 {
        true => (own.last_value.is_none_or(|last| last < ahead), "<="),
        false => (own.last_value.is_none_or(|last| last > ahead), ">="),
    };
    let consequence =
        format!("Sequence {name} is behind the publisher's, so a row inserted here would repeat a value.");
    let fix = format!(
        "SELECT setval({}, {ahead}) FROM {name} WHERE last_value {operator} {ahead}",
        literal(&name.to_string())
    );
    let finding = Finding::new(Severity::Info, "sequence_behind", name, consequence)
        .sides(ahead, own.last_value.map_or("unused".to_owned(), |last| last.to_string()));
    // With another step, the two sides are meant to draw different values.
    (is_behind && own.increment.signum() == published.increment.signum())
        .then(|| finding.fix(Side::Subscriber, (own.increment.abs() == 1).then_some(fix)))
}
