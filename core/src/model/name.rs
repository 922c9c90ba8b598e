//! How objects and places in the log are named.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::sql::identifier;

pub type Oid = u32;
/// A position in a server's write-ahead log.
pub type Lsn = u64;

pub fn format_lsn(lsn: Lsn) -> String {
    format!("{:X}/{:X}", lsn >> 32, lsn as u32)
}

/// Objects with a lower OID belong to PostgreSQL itself.
pub const FIRST_USER_OID: Oid = 16384;

/// The schema of the extension's own tables, which are part of no tree.
pub const OWN_SCHEMA: &str = "partrep";

const MAX_IDENTIFIER_BYTES: usize = 63;

/// A schema-qualified name. It displays as quoted SQL.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[display("{}.{}", identifier(schema), identifier(name))]
pub struct Name {
    pub schema: String,
    pub name: String,
}

impl Name {
    pub fn new(schema: &str, name: &str) -> Self {
        Self { schema: schema.to_owned(), name: name.to_owned() }
    }

    /// As pg_partman stores it, and as some of the server's messages print it.
    pub fn unquoted(&self) -> String {
        format!("{}.{}", self.schema, self.name)
    }

    /// This name with a suffix, shortened so that the server does not cut the suffix off.
    pub fn with_suffix(&self, suffix: &str) -> Self {
        let stem = &self.name[..self.name.floor_char_boundary(MAX_IDENTIFIER_BYTES.saturating_sub(suffix.len()))];
        Self::new(&self.schema, &format!("{stem}{suffix}"))
    }

    /// This name with the suffix, and with a number if that is not free.
    pub fn first_free(&self, suffix: &str, is_free: impl Fn(&Self) -> bool) -> Self {
        let numbered = (1_u64..).map(|number| self.with_suffix(&format!("{suffix}{number}")));
        [self.with_suffix(suffix)].into_iter().chain(numbered).find(is_free).expect("the numbers never end")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suffix_survives_on_the_longest_name() {
        let name = Name::new("s", &"é".repeat(31)).with_suffix("_detached1");
        assert_eq!(name.name, format!("{}_detached1", "é".repeat(26)));
    }
}
