//! Filling, verifying and repairing tables while replication goes on.
