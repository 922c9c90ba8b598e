use std::fmt;

use serde::{Deserialize, Serialize};

use crate::sql::identifier;

const MAX_IDENTIFIER_BYTES: usize = 63;

/// A schema-qualified name. It displays as quoted SQL.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    pub schema: String,
    pub name: String,
}

impl Name {
    pub fn new(schema: &str, name: &str) -> Self {
        Self { schema: schema.to_owned(), name: name.to_owned() }
    }

    /// This name with a suffix, shortened so that the server does not cut the suffix off.
    pub fn with_suffix(&self, suffix: &str) -> Self {
        let stem = &self.name[..self.name.floor_char_boundary(MAX_IDENTIFIER_BYTES.saturating_sub(suffix.len()))];
        Self::new(&self.schema, &format!("{stem}{suffix}"))
    }

    /// This name with the suffix, and with a number if that is not free.
    pub fn first_free(&self, suffix: &str, is_free: impl Fn(&Self) -> bool) -> Self {
        let mut candidate = self.with_suffix(suffix);
        let mut number = 0;
        while !is_free(&candidate) {
            number += 1;
            candidate = self.with_suffix(&format!("{suffix}{number}"));
        }
        candidate
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", identifier(&self.schema), identifier(&self.name))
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
