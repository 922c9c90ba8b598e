//! Copying a group's rows from the publisher into its shadow.

use std::time::Duration;

use partrep_core::copy::shadow::row;
use partrep_core::copy::{ColumnTypes, CopyPurpose, LeafCopy, LeafGroup, Shadow, outdated};
use partrep_core::model::Forest;
use partrep_core::model::types::{self, Rounding};
use partrep_core::plan::Cutoff;

use crate::catalog::{Reader, Subscription, apply_settings};
use crate::copy::access::{has_expired, read_access};
use crate::pg::settings::DateSettings;
use crate::pg::{Converter, Received, raise};

const NEXT_ROW_WAIT: Duration = Duration::from_millis(10);

/// Rewrites the publisher's values to the text that this server prints for what apply makes of them.
pub struct RowConverter(Vec<Option<(Converter, Option<Rounding>)>>);

impl RowConverter {
    /// Returns `None` if no value needs that.
    pub fn of(subscription: &Subscription, group: &LeafGroup) -> Option<Self> {
        group.types.iter().any(|types| group.converts(types)).then_some(())?;
        let reading = apply_settings::with(subscription.owner, DateSettings::current);
        let converter = |(name, both): (&String, &ColumnTypes)| {
            let rounding = types::rounding(&both.published, &both.own);
            group.converts(both).then(|| (Converter::new(group.local.oid, name, reading), rounding))
        };
        Some(Self(group.columns.iter().zip(&group.types).map(converter).collect()))
    }

    /// Also returns whether a value was rounded. Call it as the table's owner.
    pub fn convert(&self, line: &[u8]) -> (Vec<u8>, bool) {
        let mut is_rounded = false;
        let converted = row::converted(line, |at, value| {
            let (converter, rounding) = self.0.get(at)?.as_ref()?;
            let stored = converter.convert(value);
            is_rounded |= rounding.is_some_and(|rounding| match rounding {
                Rounding::ByType => types::is_rounded(value, &stored),
                Rounding::ByModifier => types::is_rounded(&converter.without_modifier().convert(value), &stored),
            });
            Some(stored)
        });
        (converted, is_rounded)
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
    /// How many of those that were read have a value that is rounded here.
    pub rounded: u64,
    has_publishers_settings: bool,
    subscription: Subscription,
    cutoff: Option<(usize, Cutoff)>,
}

impl PublisherRows {
    pub fn new(subscription: &Subscription, reader: &Reader, forest: &Forest, group: &LeafGroup) -> Self {
        let access = read_access(reader, forest, &group.sources);
        let copy = |&leaf| LeafCopy::new(forest, &access, group, leaf, CopyPurpose::Shadow);
        let copies: Option<Vec<_>> = group.sources.iter().rev().map(copy).collect();
        let copies = copies.unwrap_or_else(|| raise(outdated("It was dropped on the publisher.")));
        let bytes = copies.iter().map(|copy| copy.bytes).sum();
        let (converter, has_publishers_settings) =
            (RowConverter::of(subscription, group), group.has_publishers_settings);
        let (subscription, cutoff) = (subscription.clone(), group.cutoff.clone());
        Self { subscription, cutoff, copies, converter, is_copying: false, bytes, rounded: 0, has_publishers_settings }
    }

    pub fn is_done(&self) -> bool {
        !self.is_copying && self.copies.is_empty()
    }

    /// Reads about so many bytes. Without `wait`, it takes only what comes at once. Call it as the table's owner.
    pub fn load(&mut self, reader: &Reader, shadow: &mut Shadow, mut bytes: u64, wait: bool) {
        while bytes > 0 {
            if !self.is_copying {
                let Some(copy) = self.copies.pop_if(|_| wait) else { return };
                reader.start_copy(&copy.statement, self.has_publishers_settings);
                self.is_copying = true;
            }
            match reader.poll(NEXT_ROW_WAIT) {
                Received::NothingYet if wait => {}
                Received::NothingYet => return,
                Received::End => self.is_copying = false,
                Received::Data(data) => {
                    bytes = bytes.saturating_sub(data.len() as u64);
                    let line = data.strip_suffix(b"\n").unwrap_or(&data);
                    let converted = self.converter.as_ref().map(|converter| converter.convert(line));
                    let line = converted.as_ref().map_or(line, |(converted, _)| converted);
                    if !has_expired(&self.subscription, &self.cutoff, line) {
                        self.rounded += u64::from(matches!(converted, Some((_, true))));
                        shadow.push(line);
                    }
                }
            }
        }
    }
}
