//! `diff`, `subscription_state` and `diagnose`.
