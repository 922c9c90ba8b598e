//! Quoting. Every name and value that enters SQL text passes through here.

use itertools::Itertools;

pub use pg_escape::{quote_identifier as identifier, quote_literal as literal};

/// A value for `$n`. It is sent as text, and the query casts it.
pub trait Parameter {
    /// `None` for NULL.
    fn text(&self) -> Option<String>;
}

pub type Parameters<'a> = &'a [&'a dyn Parameter];

macro_rules! parameters_as_displayed {
    ($($type:ty),*) => {$(
        impl Parameter for $type {
            fn text(&self) -> Option<String> {
                Some(self.to_string())
            }
        }
    )*};
}

parameters_as_displayed!(bool, u32, u64, str, String);

impl<T: Parameter + ?Sized> Parameter for &T {
    fn text(&self) -> Option<String> {
        T::text(self)
    }
}

/// For `$n::oid[]`.
impl Parameter for [u32] {
    fn text(&self) -> Option<String> {
        Some(format!("{{{}}}", self.iter().join(",")))
    }
}

impl Parameter for Vec<u32> {
    fn text(&self) -> Option<String> {
        self.as_slice().text()
    }
}

impl<T: Parameter> Parameter for Option<T> {
    fn text(&self) -> Option<String> {
        self.as_ref()?.text()
    }
}

/// `a, "B", c`
pub fn identifiers<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    names.into_iter().map(|name| identifier(name.as_ref()).into_owned()).join(", ")
}

pub fn when(condition: bool, text: &str) -> &str {
    if condition { text } else { "" }
}

pub fn clause(keyword: &str, value: &Option<impl std::fmt::Display>) -> String {
    value.as_ref().map(|value| format!("{keyword}{value}")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoting_does_not_depend_on_standard_conforming_strings() {
        assert_eq!(literal(r"a\'b").trim_start(), r"E'a\\''b'");
        assert_eq!(identifiers(["a", "user", "\"", "É"]), r#"a, "user", """", "É""#);
    }
}
