//! Compares two servers by asking PostgreSQL itself, never the extension.

use crate::cluster::Cluster;
use crate::session::{Session, quote_literal};

/// With these settings, equal values print alike on both servers.
const PINNED_SETTINGS: &str = "
    SET TimeZone = 'UTC'; SET DateStyle = 'ISO, YMD'; SET IntervalStyle = 'postgres';
    SET extra_float_digits = 3; SET bytea_output = 'hex'; SET lc_monetary = 'C';
    SET standard_conforming_strings = on; SET search_path = public";

/// A session on each server. A comparison that fails returns its first few differences as `Err`.
pub struct Oracle {
    publisher: Session,
    subscriber: Session,
}

impl Oracle {
    pub fn new(publisher: &Cluster, subscriber: &Cluster) -> Self {
        let [publisher, subscriber] = [publisher, subscriber].map(|cluster| {
            let session = cluster.new_session();
            session.run(PINNED_SETTINGS);
            session
        });
        Self { publisher, subscriber }
    }

    /// Both tables hold the same rows, duplicates included. Partitioning and column order may differ.
    pub fn same_rows(&self, table: &str) -> Result<(), String> {
        self.same_result(&format!("SELECT to_jsonb(whole_row.*) FROM {table} whole_row"))
    }

    /// The published columns and rows of each table are the same, if the publication sends every action.
    pub fn same_published_rows(&self, publication: &str) -> Result<(), String> {
        let queries = self.publisher.rows(&format!(
            "SELECT format('SELECT count(*), sum(hashtext(md5(convert_to(ROW(%s)::text, ''UTF8'')))) FROM %s WHERE %s', (
                        SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute
                        WHERE attrelid = relid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
                          AND coalesce(to_jsonb(t) -> 'attnames' ? attname, true)),
                    relid, coalesce(to_jsonb(t) ->> 'rowfilter', 'true'))
             FROM pg_publication_tables t JOIN pg_publication USING (pubname), to_regclass(format('%I.%I', schemaname, tablename)) relid
             WHERE pubname = {} AND pubinsert AND pubupdate AND pubdelete AND pubtruncate",
            quote_literal(publication)
        ));
        queries.iter().try_for_each(|query| self.same_result(query))
    }

    /// Both tables hold the same rows, and each row is in a leaf of the same name.
    pub fn same_placement(&self, table: &str) -> Result<(), String> {
        self.same_result(&format!("SELECT tableoid::regclass, to_jsonb(whole_row.*) FROM {table} whole_row"))
    }

    /// Both trees have the same names, parents, partition keys, bounds and replica identities.
    pub fn same_tree(&self, root: &str) -> Result<(), String> {
        self.same_result(&format!(
            "SELECT relid, parentrelid, relkind, pg_get_partkeydef(relid),
                    pg_get_expr(relpartbound, relid), relreplident
             FROM pg_partition_tree({}) JOIN pg_class ON oid = relid",
            quote_literal(root)
        ))
    }

    /// The query returns the same rows on both servers, in any order.
    pub fn same_result(&self, sql: &str) -> Result<(), String> {
        let sorted_rows = |session: &Session, side: &str| {
            let mut rows = session.try_query(sql).map_err(|error| format!("{side}: {}", error.message))?;
            rows.sort();
            Ok::<_, String>(rows)
        };
        let published = sorted_rows(&self.publisher, "publisher")?;
        let subscribed = sorted_rows(&self.subscriber, "subscriber")?;
        if published == subscribed {
            return Ok(());
        }
        Err(format!(
            "{} rows on the publisher and {} on the subscriber from {sql}\n\
             only on the publisher: {:?}\nonly on the subscriber: {:?}",
            published.len(),
            subscribed.len(),
            first_missing(&published, &subscribed),
            first_missing(&subscribed, &published),
        ))
    }
}

fn first_missing<'a, T: Ord>(rows: &'a [T], sorted_others: &[T]) -> Vec<&'a T> {
    rows.iter().filter(|row| sorted_others.binary_search(row).is_err()).take(5).collect()
}
