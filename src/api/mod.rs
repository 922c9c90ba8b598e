//! The SQL functions, which `sql/pg_partrep.sql` declares.

mod arguments;
mod checks;
mod configure;
mod cutover;
mod doubts;
mod follow;
mod preview;
mod publish;
mod repair;
mod status;
mod subscribe;

// A database that is still at version 0.1.0 calls these symbols.
export_without_suffix! {
    partrep_configure, partrep_describe, partrep_diagnose, partrep_diff_conninfo, partrep_diff_description,
    partrep_diff_subscription, partrep_follow, partrep_preview, partrep_publish, partrep_read_status,
    partrep_read_subscribe_progress, partrep_register, partrep_resync, partrep_subscribe, partrep_subscription_state,
    partrep_sync, partrep_tree, partrep_unfollow, partrep_unpublish, partrep_unregister, partrep_unstick, partrep_verify,
}
