//! The plugin's options: wal2json's, and ours.

use super::pattern::{self, Pattern};
use crate::error::{Error, Result};
use crate::model::{Action, Actions, MESSAGE_PREFIX};

/// The server's own parsers.
pub trait Syntax {
    fn boolean(&self, text: &str) -> Option<bool>;
    fn identifiers(&self, list: &str) -> Option<Vec<String>>;
}

/// Whose name a leaf's changes bear.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ViaRoot {
    Off,
    /// So many levels below the root. `on` is 0.
    Depth(usize),
}

#[derive(Debug, Clone, Default)]
pub struct PluginOptions {
    /// With `format-version`, or under that name.
    pub as_wal2json: bool,
    pub publications: Option<Vec<String>>,
    /// `None` unless it was passed.
    pub via_root: Option<ViaRoot>,
    pub via_root_tables: Vec<(Pattern, ViaRoot)>,
    pub skip_empty_xacts: bool,
    pub batch: bool,
    pub streaming: bool,
    /// `None` unless it was passed.
    pub two_phase: Option<bool>,
    version: u32,
    style: Style,
    pub include: Include,
    pub numbers_as_strings: bool,
    pub actions: Actions,
    pub add_tables: Option<Vec<Pattern>>,
    pub filter_tables: Vec<Pattern>,
    pub add_prefixes: Vec<String>,
    pub filter_prefixes: Vec<String>,
    pub filter_origins: Vec<u16>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Include {
    pub transaction: bool,
    pub xids: bool,
    pub timestamp: bool,
    pub origin: bool,
    pub lsn: bool,
    pub schemas: bool,
    pub types: bool,
    pub type_oids: bool,
    pub domain_data_type: bool,
    pub not_null: bool,
    pub column_positions: bool,
    pub default: bool,
    pub pk: bool,
    pub partitions: bool,
    pub unchanged: bool,
    pub ddl: bool,
    /// Only format 1 can leave it out.
    pub typmod: bool,
    pub format_1: Option<Style>,
}

/// How format 1 is laid out.
#[derive(Debug, Clone, Copy, Default)]
pub struct Style {
    pub is_pretty: bool,
    /// Each change is a message of its own.
    pub in_chunks: bool,
}

/// The error is a sentence that says what is wrong with the value.
type Parsed<T> = std::result::Result<T, String>;

impl PluginOptions {
    /// Of an option that is given twice, the last counts. But as in wal2json, the lists other than `add-tables` add up.
    pub fn parse(given: &[(String, Option<String>)], is_named_wal2json: bool, syntax: &impl Syntax) -> Result<Self> {
        let canonical = |name: &str| name.trim().to_lowercase().replace('_', "-");
        let has_version = given.iter().any(|(name, _)| canonical(name) == "format-version");
        let mut options =
            Self { version: if is_named_wal2json { 1 } else { 2 }, ..Self::defaults(has_version || is_named_wal2json) };
        for (name, value) in given {
            options.set(&canonical(name), value.as_deref(), syntax)?;
        }
        options.choose_format()?;
        Ok(options)
    }

    fn choose_format(&mut self) -> Result<()> {
        if self.version == 2 {
            self.include.typmod = true;
            return Ok(());
        }
        let Include { partitions, unchanged, ddl, .. } = self.include;
        let (streaming, two_phase) = (self.streaming, self.two_phase == Some(true));
        let names = ["include-partitions", "include-unchanged", "include-ddl", "streaming", "two-phase"];
        if let Some((name, _)) = names.iter().zip([partitions, unchanged, ddl, streaming, two_phase]).find(|it| it.1) {
            let error = error!(FEATURE_NOT_SUPPORTED, "option \"{name}\" cannot be used with format 1");
            return Err(error.hint("Pass format-version=2."));
        }
        (self.include.format_1, self.actions.truncate) = (Some(self.style), false);
        Ok(())
    }

    pub(super) fn defaults(as_wal2json: bool) -> Self {
        let ours = !as_wal2json;
        let include = Include { transaction: true, schemas: true, types: true, typmod: true, ..Include::default() };
        Self {
            as_wal2json,
            skip_empty_xacts: ours,
            include: Include { partitions: ours, unchanged: ours, ..include },
            actions: Actions::ALL,
            ..Self::default()
        }
    }

    /// Whether a partition is treated as a plain table, as wal2json treats it.
    pub fn ignores_trees(&self) -> bool {
        self.as_wal2json && self.via_root.is_none() && self.via_root_tables.is_empty() && self.publications.is_none()
    }

    /// The events of our own script are for subscribers, and never for a consumer.
    pub fn wants_message(&self, prefix: &str) -> bool {
        let has = |prefixes: &[String]| prefixes.iter().any(|listed| listed == prefix);
        prefix != MESSAGE_PREFIX
            && !has(&self.filter_prefixes)
            && (self.add_prefixes.is_empty() || has(&self.add_prefixes))
    }

    fn switch(&mut self, name: &str) -> Option<&mut bool> {
        Some(match name {
            "batch" => &mut self.batch,
            "streaming" => &mut self.streaming,
            "pretty-print" => &mut self.style.is_pretty,
            "write-in-chunks" => &mut self.style.in_chunks,
            "include-typmod" => &mut self.include.typmod,
            "include-ddl" => &mut self.include.ddl,
            "skip-empty-xacts" => &mut self.skip_empty_xacts,
            "numeric-data-types-as-string" => &mut self.numbers_as_strings,
            "include-transaction" => &mut self.include.transaction,
            "include-xids" => &mut self.include.xids,
            "include-timestamp" => &mut self.include.timestamp,
            "include-origin" => &mut self.include.origin,
            "include-lsn" => &mut self.include.lsn,
            "include-schemas" => &mut self.include.schemas,
            "include-types" => &mut self.include.types,
            "include-type-oids" => &mut self.include.type_oids,
            "include-domain-data-type" => &mut self.include.domain_data_type,
            "include-not-null" => &mut self.include.not_null,
            "include-column-positions" => &mut self.include.column_positions,
            "include-default" => &mut self.include.default,
            "include-pk" => &mut self.include.pk,
            "include-partitions" => &mut self.include.partitions,
            "include-unchanged" => &mut self.include.unchanged,
            _ => return None,
        })
    }

    fn set(&mut self, name: &str, value: Option<&str>, syntax: &impl Syntax) -> Result<()> {
        let invalid = |detail: String| {
            Error::invalid(format!("invalid value for option \"{name}\": \"{}\"", value.unwrap_or_default()))
                .detail(detail)
        };
        let not_boolean = || invalid("The value must be a Boolean, such as on or off.".into());
        let boolean = || syntax.boolean(value.unwrap_or("on").trim()).ok_or_else(not_boolean);
        let required = || value.ok_or_else(|| Error::invalid(format!("option \"{name}\" requires a value")));
        // wal2json takes a list without a value as an empty one.
        let text = value.unwrap_or_default();

        if let Some(switch) = self.switch(name) {
            *switch = boolean()?;
            return Ok(());
        }
        match name {
            "format-version" => {
                let version = required()?.trim().parse().ok().filter(|version| (1..=2).contains(version));
                self.version = version.ok_or_else(|| invalid("The formats are 1 and 2.".into()))?;
            }
            "two-phase" => self.two_phase = Some(boolean()?),
            "include-empty-transaction" => self.skip_empty_xacts = !boolean()?,
            "partition-root" => self.via_root = boolean()?.then_some(ViaRoot::Depth(0)),
            "publications" => {
                let names = syntax.identifiers(required()?).filter(|names| !names.is_empty());
                self.publications = Some(names.ok_or_else(|| invalid("The value must be a list of names.".into()))?);
            }
            "via-root" => self.via_root = Some(via_root(value.unwrap_or("on"), syntax).map_err(invalid)?),
            "via-root-tables" => {
                self.via_root_tables = list(required()?, |item| tree(item, syntax)).map_err(invalid)?
            }
            "actions" => self.actions = actions(value.unwrap_or("insert,update,delete,truncate")).map_err(invalid)?,
            "add-tables" => self.add_tables = Some(list(text, Pattern::parse).map_err(invalid)?),
            "filter-tables" => self.filter_tables.extend(list(text, Pattern::parse).map_err(invalid)?),
            "add-msg-prefixes" => self.add_prefixes.extend(prefixes(text).map_err(invalid)?),
            "filter-msg-prefixes" => self.filter_prefixes.extend(prefixes(text).map_err(invalid)?),
            "filter-origins" => self.filter_origins.extend(list(text, origin).map_err(invalid)?),
            _ => return Err(unknown(name)),
        }
        Ok(())
    }
}

fn unknown(name: &str) -> Error {
    let error = Error::invalid(format!("unrecognized option \"{name}\""));
    let meant = match name {
        "include-unchanged-toast" => "include-unchanged",
        "publication" | "publication-names" => "publications",
        "publish-via-partition-root" => "via-root",
        _ => return error,
    };
    error.hint(format!("Perhaps you meant \"{meant}\"."))
}

fn list<T>(text: &str, parse: impl Fn(&str) -> Parsed<T>) -> Parsed<Vec<T>> {
    pattern::items(text)?.into_iter().map(parse).collect()
}

fn prefixes(text: &str) -> Parsed<Vec<String>> {
    list(text, |item| Ok(pattern::unescape(item)))
}

fn origin(item: &str) -> Parsed<u16> {
    item.parse().map_err(|_| format!("\"{item}\" is not the number of a replication origin."))
}

/// A number is always a depth, although 0 and 1 are Booleans too.
fn via_root(text: &str, syntax: &impl Syntax) -> Parsed<ViaRoot> {
    let text = text.trim();
    let switch = || syntax.boolean(text).map(|on| if on { ViaRoot::Depth(0) } else { ViaRoot::Off });
    (text.parse().ok().map(ViaRoot::Depth).or_else(switch))
        .ok_or_else(|| format!("\"{text}\" is not on, off or a depth below the root."))
}

fn tree(item: &str, syntax: &impl Syntax) -> Parsed<(Pattern, ViaRoot)> {
    let (table, setting) =
        pattern::split_once(item, '=').ok_or_else(|| format!("\"{item}\" is not of the form schema.table=setting."))?;
    Ok((Pattern::parse(pattern::trim(table))?, via_root(setting, syntax)?))
}

fn actions(text: &str) -> Parsed<Actions> {
    let listed: Vec<Action> = list(text, |item| {
        item.to_lowercase().parse().map_err(|_| format!("\"{item}\" is not insert, update, delete or truncate."))
    })?;
    Ok(Actions::from_fn(|action| listed.contains(&action)))
}
