//! The workers that load the tables of a new subscription.
