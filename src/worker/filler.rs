//! The worker that fills and repairs a subscription's tables.
