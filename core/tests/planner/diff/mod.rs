//! Each kind of finding of a diff, and its fix.

mod columns;
mod settings;
mod trees;

use crate::NOTHING;
use crate::servers::{Pair, summaries};

/// The diff has these findings. After their fixes it has none, and the subscriber has every published row.
#[track_caller]
fn assert_mends(pair: &mut Pair, expected: &[&str]) {
    let findings = pair.diff();
    assert_eq!(summaries(&findings), expected);
    pair.run_fixes(&findings);
    pair.apply();
    pair.copy();
    let mut left = summaries(&pair.diff());
    left.retain(|finding| !finding.starts_with("info"));
    assert_eq!(left, NOTHING);
    assert_eq!(pair.values("t"), pair.publisher.db.values("t"));
}
