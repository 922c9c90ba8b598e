//! What is wrong with one server's replication.
