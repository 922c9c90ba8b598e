//! Copying a group's rows from the publisher into its shadow.

use std::time::Duration;

use partrep_core::copy::shadow::row;
use partrep_core::copy::{CopyPurpose, LeafCopy, LeafGroup, Shadow, outdated};
use partrep_core::model::Forest;

use crate::catalog::Reader;
use crate::copy::access::read_access;
use crate::pg::{Converter, Received, raise};

const NEXT_ROW_WAIT: Duration = Duration::from_millis(10);

/// Rewrites the values of columns that have another type here, to the text that this server will print for them.
pub struct RowConverter(Vec<Option<Converter>>);

impl RowConverter {
    /// Returns `None` if all types are the same.
    pub fn of(group: &LeafGroup) -> Option<Self> {
        let converter =
            |(at, name): (usize, &String)| group.converted.contains(&at).then(|| Converter::new(group.local.oid, name));
        (!group.converted.is_empty()).then(|| Self(group.columns.iter().enumerate().map(converter).collect()))
    }

    /// Call it as the table's owner.
    pub fn convert(&self, line: &[u8]) -> Vec<u8> {
        row::converted(line, |at, value| Some(self.0.get(at)?.as_ref()?.convert(value)))
    }
}

/// The rows that have yet to be read.
pub struct PublisherRows {
    /// The copies that have not begun, the last first.
    copies: Vec<LeafCopy>,
    converter: Option<RowConverter>,
    /// While a copy runs, the reader can do nothing else.
    pub is_copying: bool,
    pub bytes: u64,
}

impl PublisherRows {
    pub fn new(reader: &Reader, forest: &Forest, group: &LeafGroup) -> Self {
        let access = read_access(reader, forest, &group.sources);
        let copy = |&leaf| LeafCopy::new(forest, &access, group, leaf, CopyPurpose::Shadow);
        let copies: Option<Vec<_>> = group.sources.iter().rev().map(copy).collect();
        let copies = copies.unwrap_or_else(|| raise(outdated("It was dropped on the publisher.")));
        let bytes = copies.iter().map(|copy| copy.bytes).sum();
        Self { copies, converter: RowConverter::of(group), is_copying: false, bytes }
    }

    pub fn is_done(&self) -> bool {
        !self.is_copying && self.copies.is_empty()
    }

    /// Reads about so many bytes. Without `wait`, it takes only what comes at once. Call it as the table's owner.
    pub fn load(&mut self, reader: &Reader, shadow: &mut Shadow, mut bytes: u64, wait: bool) {
        while bytes > 0 {
            if !self.is_copying {
                let Some(copy) = self.copies.pop_if(|_| wait) else { return };
                reader.start_copy(&copy.statement);
                self.is_copying = true;
            }
            match reader.poll(NEXT_ROW_WAIT) {
                Received::NothingYet if wait => {}
                Received::NothingYet => return,
                Received::End => self.is_copying = false,
                Received::Data(data) => {
                    bytes = bytes.saturating_sub(data.len() as u64);
                    let line = data.strip_suffix(b"\n").unwrap_or(&data);
                    shadow.push(self.converter.as_ref().map(|it| it.convert(line)).as_deref().unwrap_or(line));
                }
            }
        }
    }
}
