//! Finds the groups that are equal without moving a row: both servers sum up their own, at the same time.
//!
//! Apply has passed the reader's snapshot, and may have gone further. A change in between makes the sums differ, as does
//! anything else that is unusual. Such a group is left to its shadow.

use std::collections::HashMap;

use itertools::{EitherOrBoth, Itertools};
use partrep_core::copy::checksum::{self, BYTES_PER_QUERY, Checksum, TABLES_PER_QUERY};
use partrep_core::copy::{CopyPurpose, LeafCopy, LeafGroup, ReadAccess, WorkItem};
use partrep_core::error::Result;
use partrep_core::model::{Forest, Oid, Table};

use super::runners::{Runner, Runners};
use crate::catalog::{Reader, Subscription, from_json};
use crate::copy::access::{as_owner, read_access};
use crate::pg::{relation, rows, settings, spi, xact};

/// Summing up fewer bytes than this costs about as much as looking whether the local table is empty.
const SMALL: u64 = 64 * 1024;

pub struct Checksums<'a> {
    pub subscription: &'a Subscription,
    pub reader: &'a Reader,
    pub forest: &'a Forest,
    pub runners: Runners,
}

/// One group's part in a batch.
pub struct Candidate<'a> {
    pub item: &'a WorkItem,
    published: Vec<String>,
    /// `None` if the publisher has nothing to sum up.
    runner: Option<Runner>,
    local: Vec<&'a Table>,
    bytes: u64,
}

impl Checksums<'_> {
    /// Leaves out the groups that evidently differ, and splits the rest into batches.
    pub fn batches<'i>(&self, items: &'i [WorkItem]) -> Result<Vec<Vec<Candidate<'i>>>> {
        xact::step(|| {
            let sources = items.iter().flat_map(|item| item.group.sources.iter().copied()).collect_vec();
            let access = read_access(self.reader, self.forest, &sources);
            let (mut batches, mut bytes) = (Vec::<Vec<Candidate>>::new(), 0);
            for candidate in items.iter().filter_map(|item| self.candidate(item, &access)) {
                bytes += candidate.bytes;
                match batches.last_mut().filter(|batch| bytes <= BYTES_PER_QUERY && batch[0].runner == candidate.runner)
                {
                    Some(batch) => batch.push(candidate),
                    None => {
                        bytes = candidate.bytes;
                        batches.push(vec![candidate]);
                    }
                }
            }
            batches
        })
    }

    fn candidate<'i>(&self, item: &'i WorkItem, access: &HashMap<Oid, ReadAccess>) -> Option<Candidate<'i>> {
        let (group, mut bytes) = (&item.group, 0);
        let (mut published, mut runner) = (Vec::new(), None);
        for &leaf in &group.sources {
            let (table, copy) =
                (self.forest.table(leaf)?, LeafCopy::new(self.forest, access, group, leaf, CopyPurpose::Shadow)?);
            let own = self.runners.of(&table.owner).filter(|_| copy.read_from == leaf || self.runners.trusts_all)?;
            (*runner.get_or_insert(own) == own && !copy.has_variants).then_some(())?;
            bytes += copy.bytes;
            published.push(checksum::of_published(group, &copy, table));
        }
        // Where extra rows do not count, nothing is to be done only if the publisher has no rows at all.
        let local = group.leaves.iter().filter(|_| group.whole).map(|leaf| &**leaf).collect_vec();
        let is_empty_here = || local.iter().all(|leaf| relation::has_no_pages(leaf.oid));
        let may_be_equal = match bytes {
            0 => is_empty_here(),
            1..SMALL => group.whole,
            _ => !is_empty_here(),
        };
        (group.is_registered && may_be_equal).then_some(Candidate { item, published, runner, local, bytes })
    }

    /// Whether each group is equal.
    pub fn compare(&self, batch: &[Candidate]) -> Result<Vec<bool>> {
        let numbered = || batch.iter().enumerate();
        let published = numbered().flat_map(|(at, it)| it.published.iter().map(move |sql| (at, sql))).collect_vec();
        let local = numbered().flat_map(|(at, it)| it.local.iter().map(move |&leaf| (at, leaf))).collect_vec();
        // The publisher's sum less ours. `None` if one is unknown.
        let mut balances = vec![Some(0); batch.len()];
        let mut add = |at: usize, sum: Option<Checksum>| balances[at] = balances[at].zip(sum).map(|(a, b)| a + b);
        for both in published.chunks(TABLES_PER_QUERY).zip_longest(local.chunks(TABLES_PER_QUERY)) {
            let (published, local) = EitherOrBoth::or_default(both);
            let query = checksum::query(&published.iter().map(|(_, sql)| sql.to_string()).collect_vec());
            let query = batch[0].runner.unwrap_or(Runner::Ourselves).wrap(query);
            let tables = local.iter().map(|&(at, leaf)| (&batch[at].item.group, leaf)).collect_vec();
            let mut ours = Vec::new();
            let theirs = xact::step(|| parsed(self.reader.query_rows(&query, &mut || ours = self.of_local(&tables))))?;
            published.iter().zip(padded(theirs)).for_each(|((at, _), sum)| add(*at, sum));
            local.iter().zip(padded(ours)).for_each(|((at, _), sum)| add(*at, sum.map(|sum| -sum)));
        }
        Ok(balances.into_iter().map(|balance| balance == Some(0)).collect())
    }

    fn of_local(&self, tables: &[(&LeafGroup, &Table)]) -> Vec<Option<Checksum>> {
        let of_one_owner = |tables: &[(&LeafGroup, &Table)]| {
            let query =
                checksum::query(&tables.iter().map(|(group, leaf)| checksum::of_local(group, leaf)).collect_vec());
            // The binary form of text is in the client's encoding.
            let encoding = rows::row_encoding();
            let settings = [("client_encoding", &*encoding), ("client_min_messages", "error")];
            let run = || as_owner(self.subscription, &tables[0].1.owner, || spi::query_once(&query, &[]));
            let sums = xact::rolled_back(|| parsed(settings::with(&settings, run)));
            padded(sums.unwrap_or_default()).take(tables.len())
        };
        tables.chunk_by(|(_, a), (_, b)| a.owner == b.owner).flat_map(of_one_owner).collect()
    }
}

fn parsed(result: Vec<String>) -> Vec<Option<Checksum>> {
    from_json(&result.concat())
}

/// A sum that is not there is unknown.
fn padded(sums: Vec<Option<Checksum>>) -> impl Iterator<Item = Option<Checksum>> {
    sums.into_iter().chain(std::iter::repeat(None))
}
