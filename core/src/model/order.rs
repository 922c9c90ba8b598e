//! How one part of a partition key compares values. Equal bounds hold the same rows only where that is alike.

use serde::{Deserialize, Serialize};
use strum::{Display, FromRepr};

use super::types;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, Display, FromRepr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "UPPERCASE")]
#[repr(u8)]
pub enum Strategy {
    Range = b'r',
    List = b'l',
    Hash = b'h',
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Order {
    /// The type that its operator class takes.
    pub type_name: String,
    /// An enum's, in their order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<Collation>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Collation {
    /// The provider's letter, a colon, and the locale with its rules. `None` if the role may not read it.
    pub locale: Option<String>,
    /// For the database's default: some texts in their order, which differs between releases of the C library.
    pub sample: Option<String>,
    pub deterministic: bool,
    /// The database's. A hash is of the bytes.
    pub encoding: String,
}

impl Order {
    pub fn is_enum(&self) -> bool {
        self.type_name == "anyenum"
    }

    /// Whether each published value has the same place here.
    pub fn is_like(&self, own: &Self, strategy: Strategy) -> bool {
        let (from, to) = (&self.type_name, &own.type_name);
        let collations = self.collation.as_ref().zip(own.collation.as_ref());
        let are_same = collations.is_none_or(|(theirs, ours)| theirs.is_like(ours));
        let equate_alike = are_same || collations.is_some_and(|(a, b)| a.deterministic && b.deterministic);
        match strategy {
            Strategy::Range => {
                are_same && types::sorts_alike(from, to) && self.labels_among(own).eq(own.labels_among(self))
            }
            Strategy::List => equate_alike,
            // An enum hashes by OID, also inside an array.
            Strategy::Hash => {
                let may_be_enum = self.is_enum() || from.contains('.') && from.ends_with("[]");
                let same_bytes = collations.is_none_or(|(theirs, ours)| theirs.encoding == ours.encoding);
                equate_alike && same_bytes && !may_be_enum && types::hashes_alike(from, to)
            }
        }
    }

    fn labels_among<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a String> {
        self.labels.iter().filter(|label| other.labels.contains(label))
    }
}

impl Collation {
    fn is_like(&self, other: &Self) -> bool {
        let samples = self.sample.as_ref().zip(other.sample.as_ref());
        self.deterministic == other.deterministic
            && samples.is_none_or(|(a, b)| a == b)
            && (self.locale.is_none() || other.locale.as_deref().is_none_or(|locale| self.has_locale(locale)))
    }

    pub fn has_locale(&self, other: &str) -> bool {
        self.locale.as_deref().is_some_and(|own| canonical(own) == canonical(other))
    }
}

/// One spelling for `c:en_US.UTF-8` and `c:en_US.utf8`, and for all that sort by code point.
fn canonical(locale: &str) -> String {
    let locale = locale.to_lowercase().replace('_', "-");
    match locale.split_once(':') {
        Some(("b", _)) => "c".to_owned(),
        Some(("c", name)) => name.split('.').next().unwrap_or(name).replace("posix", "c"),
        _ => locale,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Strategy::{Hash, List, Range};

    fn alike(a: &Order, b: &Order) -> [bool; 3] {
        [Range, List, Hash].map(|strategy| a.is_like(b, strategy))
    }

    #[test]
    fn a_collation_matters_to_a_range_alone() {
        let text = |locale: &str| {
            let collation = Collation { locale: Some(locale.into()), deterministic: true, ..Collation::default() };
            Order { type_name: "text".into(), collation: Some(collation), ..Order::default() }
        };
        assert_eq!(alike(&text("i:en-US"), &text("c:C")), [false, true, true]);
        assert_eq!(alike(&text("i:en-US"), &text("c:en_US.utf8")), [false, true, true]);
        assert_eq!(alike(&text("c:en_US.UTF-8"), &text("c:en_US.utf8")), [true; 3]);
        assert_eq!(alike(&text("b:C.UTF-8"), &text("c:POSIX")), [true; 3]);
        assert_eq!(
            alike(&Order { type_name: "integer".into(), ..Order::default() }, &text("c:C")),
            [false, true, false]
        );
    }

    #[test]
    fn a_label_that_one_side_lacks_changes_no_order() {
        let of = |labels: &str| Order {
            type_name: "anyenum".into(),
            labels: labels.chars().map(Into::into).collect(),
            collation: None,
        };
        assert_eq!(alike(&of("abc"), &of("acd")), [true, true, false]);
        assert_eq!(alike(&of("abc"), &of("acb")), [false, true, false]);
    }
}
