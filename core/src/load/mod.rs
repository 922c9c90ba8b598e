//! Dividing a new subscription's first copy among workers.
