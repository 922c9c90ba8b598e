//! What only the server knows about a partitioned table: how its key's values sort, and which
//! partitions lie near a bound.
//!
//! These run the input functions of the key's types, and so a domain's checks. Call them as the
//! table's owner.

use std::cmp::Ordering;
use std::slice;

use itertools::Itertools;
use partrep_core::apply::Field;
use partrep_core::model::{Bound, Oid, RangeDatum};
use pgrx::pg_sys::Datum;
use pgrx::pg_sys::PartitionRangeDatumKind::{Type as EndKind, *};
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::{PgList, pg_sys};

use super::relation::Open;
use super::settings::DateSettings;
use super::sys::server;
use super::{allow_cancel, raise, text, xact};

struct Partitioned {
    table: Open,
    /// Lasts as long as the table is open.
    key: *const server::PartitionKeyData,
}

fn with_table<T>(oid: Oid, body: impl FnOnce(&Partitioned) -> T) -> T {
    let Some(table) = Open::to_read(oid).filter(|table| table.kind() == pg_sys::RELKIND_PARTITIONED_TABLE) else {
        raise(error!(UNDEFINED_OBJECT, "partitioned table with OID {oid} does not exist"))
    };
    let relation = table.relation;
    // SAFETY: an open partitioned table has a key. The bindings of pgrx leave its type opaque.
    let key = unsafe { pg_guard_ffi_boundary(|| server::RelationGetPartitionKey(relation)) }.cast();
    xact::temp_context(|| body(&Partitioned { table, key }))
}

impl Partitioned {
    fn key(&self) -> &server::PartitionKeyData {
        // SAFETY: the table is open.
        unsafe { &*self.key }
    }

    fn parse(&self, part: usize, value: &str) -> Datum {
        assert!(part < self.key().partnatts as usize, "the key has no part {part}");
        // SAFETY: the key has this part.
        text::as_replica(|| unsafe {
            text::input(*self.key().parttypid.add(part), *self.key().parttypmod.add(part), value)
        })
    }

    /// A value for the first part of the key. `None` is NULL.
    fn read(&self, value: Field) -> Option<Datum> {
        // SAFETY: a key has a first part. A receive function may write to its input, which ends with a zero byte.
        unsafe {
            let (type_id, modifier) = (*self.key().parttypid, *self.key().parttypmod);
            let Field::Binary(bytes) = value else {
                return value.bytes().map(|text| text::input_unconverted(type_id, modifier, &text::to_c(text)));
            };
            let (mut function, mut parameter, mut copy) =
                (pg_sys::InvalidOid, pg_sys::InvalidOid, [bytes, &[0]].concat());
            pg_sys::getTypeBinaryInputInfo(type_id, &mut function, &mut parameter);
            let (data, len) = (copy.as_mut_ptr().cast(), bytes.len() as i32);
            let mut input = pg_sys::StringInfoData { data, len, maxlen: len, cursor: 0 };
            Some(pg_sys::OidReceiveFunctionCall(function, &mut input, parameter, modifier))
        }
    }

    /// # Safety
    /// The key is a range's or a list's, and both are values of this part of it.
    unsafe fn compare(&self, part: usize, a: Datum, b: Datum) -> Ordering {
        allow_cancel();
        // SAFETY: as the caller promises.
        let order = unsafe {
            pg_sys::FunctionCall2Coll(self.key().partsupfunc.add(part), *self.key().partcollation.add(part), a, b)
        };
        (order.value() as i32).cmp(&0)
    }

    /// For a key of integers or times.
    fn number(&self, datum: Datum) -> i64 {
        // SAFETY: a key has a first part.
        let unused_bits = 64 - 8 * unsafe { *self.key().parttyplen };
        (datum.value() as i64) << unused_bits >> unused_bits
    }

    fn has_strategy(&self, strategy: u8) -> bool {
        self.key().strategy as u8 == strategy
    }

    /// Positions in `info.indexes`.
    ///
    /// # Safety
    /// `info` is this table's.
    unsafe fn positions_near(&self, info: &pg_sys::PartitionBoundInfoData, bound: &Bound) -> Vec<usize> {
        // SAFETY: the arrays are read within their stated lengths, each for its own strategy.
        unsafe {
            let datums = if info.ndatums > 0 { slice::from_raw_parts(info.datums, info.ndatums as usize) } else { &[] };
            match bound {
                Bound::List(values) if self.has_strategy(b'l') => {
                    let values = values.iter().flatten().map(|value| self.parse(0, value));
                    values.filter_map(|it| datums.binary_search_by(|&own| self.compare(0, *own, it)).ok()).collect()
                }
                Bound::Range { from, to } if self.has_strategy(b'r') => {
                    // `indexes[i]` is the partition that ends at `datums[i]`.
                    let kinds = if datums.is_empty() { &[] } else { slice::from_raw_parts(info.kind, datums.len()) };
                    let [first, last] = [(from, true), (to, false)].map(|(end, skip_equal)| {
                        let end: Vec<_> =
                            end.iter().enumerate().map(|(part, datum)| self.range_datum(part, datum)).collect();
                        datums.partition_point(|own| {
                            let at = std::ptr::from_ref(own).offset_from_unsigned(datums.as_ptr());
                            let order = self.compare_ends(kinds[at], *own, &end);
                            order.is_lt() || skip_equal && order.is_eq()
                        })
                    });
                    (first..=last).collect()
                }
                Bound::Hash { modulus, remainder } if self.has_strategy(b'h') && info.nindexes > 0 => {
                    let (slots, modulus) = (info.nindexes as usize, (*modulus as usize).max(1));
                    let aligned = slots.is_multiple_of(modulus) || modulus.is_multiple_of(slots);
                    let (first, step) = if aligned { (*remainder as usize % slots, modulus) } else { (0, 1) };
                    (first..slots).step_by(step).collect()
                }
                _ => Vec::new(),
            }
        }
    }

    fn range_datum(&self, part: usize, datum: &RangeDatum) -> (EndKind, Datum) {
        match datum {
            RangeDatum::MinValue => (PARTITION_RANGE_DATUM_MINVALUE, Datum::null()),
            RangeDatum::Value(value) => (PARTITION_RANGE_DATUM_VALUE, self.parse(part, value)),
            RangeDatum::MaxValue => (PARTITION_RANGE_DATUM_MAXVALUE, Datum::null()),
        }
    }

    /// # Safety
    /// `kinds` and `datums` are one of this table's range ends.
    unsafe fn compare_ends(&self, kinds: *const EndKind, datums: *const Datum, other: &[(EndKind, Datum)]) -> Ordering {
        let parts = other.iter().enumerate().take(self.key().partnatts as usize);
        // SAFETY: both have an entry for each part of the key, and a datum where the kind says so.
        let mut orders = parts.map(|(part, &(kind, datum))| unsafe {
            match (*kinds.add(part)).cmp(&kind) {
                Ordering::Equal if kind == PARTITION_RANGE_DATUM_VALUE => self.compare(part, *datums.add(part), datum),
                order => order,
            }
        });
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}

/// Numbers that sort as the values do in this part of a range or list key.
pub fn rank(table: Oid, part: usize, values: &[&str]) -> Vec<u32> {
    with_table(table, |table| {
        assert!(!table.has_strategy(b'h'), "a hash key has no order");
        let datums: Vec<_> = values.iter().map(|value| table.parse(part, value)).collect();
        // SAFETY: the strategy is checked, and all were parsed for this part.
        let compare = |a: usize, b: usize| unsafe { table.compare(part, datums[a], datums[b]) };

        let mut ranks = vec![0; values.len()];
        for (lower, next) in (0..values.len()).sorted_by(|&a, &b| compare(a, b)).tuple_windows() {
            ranks[next] = ranks[lower] + u32::from(compare(lower, next).is_ne());
        }
        ranks
    })
}

/// The DEFAULT and the partitions that may overlap a bound, by binary search in the descriptor
/// that ATTACH and row routing need anyway.
pub fn near(table: Oid, bounds: &[&Bound]) -> Vec<Oid> {
    // SAFETY: the server keeps a replaced descriptor until the table is closed. Indexes are checked.
    with_table(table, |table| unsafe {
        let descriptor = &*pg_sys::RelationGetPartitionDesc(table.table.relation, true);
        let Some(info) = descriptor.boundinfo.as_ref() else { return Vec::new() };
        let positions = bounds.iter().flat_map(|bound| table.positions_near(info, bound));
        let indexes = positions.filter(|&at| at < info.nindexes as usize).map(|at| *info.indexes.add(at));
        let indexes =
            indexes.chain([info.default_index, info.null_index]).filter(|index| (0..descriptor.nparts).contains(index));
        indexes.map(|index| (*descriptor.oids.add(index as usize)).to_u32()).sorted_unstable().dedup().collect()
    })
}

/// Where a value stands in a table whose key is one column.
pub struct Located {
    /// `None` for NULL.
    pub text: Option<String>,
    /// The DEFAULT counts only for NULL in a range.
    pub has_leaf: bool,
    /// In a range of integers or times: the value, and the gap or the unbroken run of partitions around it.
    pub place: Option<(i64, [Option<i64>; 2])>,
    pub partitions: usize,
    pub default: Option<Oid>,
}

/// For a list key, or a range of integers or times. The value is as a publisher has sent it.
pub fn locate(table: Oid, value: Field, reading: DateSettings) -> Located {
    // SAFETY: the value is of the key's type. The search gives a position within the bounds or -1, and `indexes` has one
    // entry more than a range has datums.
    with_table(table, |table| unsafe {
        let (key, is_list) = (table.key(), table.has_strategy(b'l'));
        assert!(
            key.partnatts == 1 && (is_list || table.has_strategy(b'r') && *key.parttypbyval),
            "a key that can grow"
        );
        let datum = reading.during(|| text::as_replica(|| table.read(value)));
        let descriptor = &*pg_sys::RelationGetPartitionDesc(table.table.relation, true);
        let (bounds, info) = (descriptor.boundinfo, descriptor.boundinfo.as_ref());
        let default =
            info.and_then(|it| usize::try_from(it.default_index).ok()).map(|at| (*descriptor.oids.add(at)).into());
        let text = datum.map(|datum| text::output(*key.parttypid, datum));
        let mut found = Located { text, has_leaf: false, place: None, partitions: descriptor.nparts as usize, default };
        let number = |datum| table.number(datum);
        let (functions, collations, mut is_equal) = (key.partsupfunc, key.partcollation, false);
        match (datum, info) {
            (None, _) => {
                found.has_leaf = if is_list { info.is_some_and(|it| it.null_index >= 0) } else { default.is_some() }
            }
            (Some(datum), None) => found.place = (!is_list).then(|| (number(datum), [None; 2])),
            (Some(datum), Some(_)) if is_list => {
                found.has_leaf = pg_sys::partition_list_bsearch(functions, collations, bounds, datum, &mut is_equal)
                    >= 0
                    && is_equal;
            }
            (Some(mut datum), Some(info)) => {
                let at = 1 + pg_sys::partition_range_datum_bsearch(
                    functions,
                    collations,
                    bounds,
                    1,
                    &mut datum,
                    &mut is_equal,
                );
                let has_leaf = |at: &i32| *info.indexes.add(*at as usize) >= 0;

                let first = (0..=at).rev().take_while(has_leaf).last().unwrap_or(at);
                let last = (at..=info.ndatums).take_while(has_leaf).last().unwrap_or(at);
                let end = |at: i32| {
                    let is_value =
                        (0..info.ndatums).contains(&at) && **info.kind.add(at as usize) == PARTITION_RANGE_DATUM_VALUE;
                    is_value.then(|| number(**info.datums.add(at as usize)))
                };
                (found.has_leaf, found.place) = (has_leaf(&at), Some((number(datum), [first - 1, last].map(end))));
            }
        }
        found
    })
}

/// The bounds of such a range up to a value, in order, each with the partition that ends there.
pub fn ends_up_to(table: Oid, value: i64) -> Vec<(i64, Option<Oid>)> {
    // SAFETY: a range has a kind and an index for each of its datums. Indexes are checked.
    with_table(table, |table| unsafe {
        assert!(table.has_strategy(b'r') && *table.key().parttypbyval, "a key that can grow");
        let descriptor = &*pg_sys::RelationGetPartitionDesc(table.table.relation, true);
        let Some(info) = descriptor.boundinfo.as_ref() else { return Vec::new() };
        let partition = |at| usize::try_from(*info.indexes.add(at)).ok().map(|it| (*descriptor.oids.add(it)).into());
        let ends = (0..info.ndatums as usize).filter(|&at| **info.kind.add(at) == PARTITION_RANGE_DATUM_VALUE);
        ends.map(|at| (table.number(**info.datums.add(at)), partition(at))).take_while(|it| it.0 <= value).collect()
    })
}

/// The text of a value of such a range.
pub fn print(table: Oid, number: i64) -> String {
    // SAFETY: the type is passed by value, so that any bits can be read.
    with_table(table, |table| unsafe {
        assert!(*table.key().parttypbyval, "a key that can grow");
        text::output(*table.key().parttypid, Datum::from(number as usize))
    })
}

/// The SQL condition that a row of the table meets if it belongs in a partition with this bound.
pub fn condition(oid: Oid, bound: &Bound) -> String {
    let statement = text::to_server(&format!("CREATE TABLE t PARTITION OF t {bound}"));
    // SAFETY: a bound prints its values as literals, so the text parses to that one statement.
    with_table(oid, |table| unsafe {
        let relation = table.table.relation;
        let parsed = pg_sys::raw_parser(statement.as_ptr(), pg_sys::RawParseMode::RAW_PARSE_DEFAULT);
        let parsed = PgList::<pg_sys::RawStmt>::from_pg(parsed).head().expect("one statement");
        let raw = (*(*parsed).stmt.cast::<pg_sys::CreateStmt>()).partbound;
        let state = pg_sys::make_parsestate(std::ptr::null_mut());
        let specification =
            text::as_replica(|| pg_guard_ffi_boundary(|| server::transformPartitionBound(state, relation, raw)));
        let condition = pg_sys::make_ands_explicit(pg_sys::get_qual_from_partbound(relation, specification));
        let context = pg_sys::deparse_context_for(c"t".as_ptr(), oid.into());
        text::from_server(pg_sys::deparse_expression(condition.cast(), context, false, false))
    })
}

pub fn is_partitioned(table: Oid) -> bool {
    // SAFETY: takes any OID.
    unsafe { pg_sys::get_rel_relkind(table.into()) as u8 == pg_sys::RELKIND_PARTITIONED_TABLE }
}

pub fn has_default(parent: Oid) -> bool {
    let parent = parent.into();
    // SAFETY: takes any OID. The closure holds only the call.
    unsafe { pg_guard_ffi_boundary(|| server::get_default_partition_oid(parent)) != pg_sys::InvalidOid }
}
