//! Where two servers disagree.
