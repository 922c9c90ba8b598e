//! Sequences, which do not replicate.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::differ::{Differ, Target};
use crate::model::Sequence;
use crate::plan::{Finding, FindingKind, Statement};

impl Differ<'_> {
    /// Only a write on the subscriber is hurt, so every healthy pair has these.
    pub(super) fn check_sequences(&mut self, targets: &[Target], local: &[Sequence]) {
        let [published, local] =
            [&self.forest.extras.sequences, local].map(|all| all.iter().into_group_map_by(|it| it.table));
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
    let ascending = own.increment > 0;
    let is_behind = own.last_value.is_none_or(|last| if ascending { last < ahead } else { last > ahead });
    let consequence =
        format!("Sequence {name} is behind the publisher's, so a row inserted here would repeat a value.");
    let fix = Statement::AdvanceSequence { name: name.clone(), to: ahead, ascending };
    let present = own.last_value.map_or("unused".to_owned(), |last| last.to_string());
    let finding = FindingKind::SequenceBehind.info(name, consequence).sides(ahead, present);
    // With another step, the two sides are meant to draw different values.
    (is_behind && own.increment.signum() == published.increment.signum())
        .then(|| finding.fix((own.increment.abs() == 1).then_some(fix)))
}
