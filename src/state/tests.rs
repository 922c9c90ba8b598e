//! What a release has stored must read whole. `core/tests/released.rs` says where the samples come from.

#[pgrx::pg_schema]
mod tests {
    use partrep_core::copy::{LoadPlan, Progress, RetryState, UnfinishedSubscribe};
    use partrep_core::plan::{Mapping, Queued};
    use pgrx::pg_test;

    use crate::pg::{Value, heap, spi};
    use crate::state::relations::own_relation;
    use crate::state::store::{self, Stored};
    use crate::state::table_map::{NewLeavesInDoubt, PublisherIdentity};
    use crate::state::{Following, Report, StandIn, TreeOptions};

    /// Reads each stored value of this kind as today's type, and stores it again. Returns how many there were.
    fn rewrite<T: Stored>() -> usize {
        let sql = "SELECT subscription || ' ' || key FROM partrep.stored_state WHERE kind = $1";
        let keys = spi::query(sql, &[&T::KIND]);
        assert!(!keys.is_empty(), "no sample of kind {}", T::KIND);
        for (subscription, key) in keys.iter().filter_map(|keys| keys.split_once(' ')) {
            let (subscription, key) = (subscription.parse().unwrap(), key.parse().unwrap());
            store::put(subscription, key, &store::get::<T>(subscription, key).expect("the sample"));
        }
        keys.len()
    }

    #[pg_test]
    fn each_kind_that_release_0_1_0_stored_is_read_and_written_back_whole() {
        let samples = include_str!("../../core/tests/released/1/stored_state.tsv").lines();
        for line in samples.clone() {
            let value = |field: &str| Value::from((field != r"\N").then(|| field.replace(r"\\", r"\")));
            heap::write(own_relation("stored_state"), None, line.split('\t').map(value).collect());
        }
        let rows = "SELECT (subscription, kind, key, local, value::jsonb) FROM partrep.stored_state ORDER BY 1";
        let before = spi::query(rows, &[]);

        let counts = [
            rewrite::<Following>(),
            rewrite::<LoadPlan>(),
            rewrite::<Mapping>(),
            rewrite::<NewLeavesInDoubt>(),
            rewrite::<Progress>(),
            rewrite::<PublisherIdentity>(),
            rewrite::<Queued>(),
            rewrite::<Report>(),
            rewrite::<RetryState>(),
            rewrite::<StandIn>(),
            rewrite::<TreeOptions>(),
            rewrite::<UnfinishedSubscribe>(),
        ];
        // The one option of publish() no longer has any effect.
        assert_eq!(counts.iter().sum::<usize>(), samples.filter(|line| !line.contains("\tpublishing\t")).count());
        assert_eq!(spi::query(rows, &[]), before);
    }
}
