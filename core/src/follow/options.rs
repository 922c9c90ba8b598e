use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use crate::error::{Error, Result};

/// Where the user wants tree changes to come from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum SourceOption {
    #[default]
    Auto,
    Stream,
    Catalog,
}

/// Where they do come from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Source {
    Stream,
    #[default]
    Catalog,
}

/// Reads one of a fixed set of words, in any letter case and with spaces around it.
pub fn parse_option<T: FromStr + VariantNames>(option: &str, value: &str) -> Result<T> {
    value.trim().parse().map_err(|_| {
        // It may be a misplaced connection string.
        let shown = if value.contains(['=', ':']) { "..." } else { value };
        let hint = format!("Available values: {}.", T::VARIANTS.join(", "));
        Error::invalid(format!("invalid value for option \"{option}\": \"{shown}\"")).hint(hint)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::OnRemove;

    #[test]
    fn options_are_read_as_people_type_them() {
        assert_eq!(parse_option("on_remove", " Mirror "), Ok(OnRemove::Mirror));
        let error = parse_option::<OnRemove>("on_remove", "drop").unwrap_err();
        assert_eq!(error.hint.as_deref(), Some("Available values: detach, mirror, keep."));
    }
}
