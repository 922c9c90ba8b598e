//! Lists as wal2json reads them: split by commas, with a backslash to escape any character.

use crate::model::Name;

/// `schema.table`, where `None` is a lone `*`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern {
    schema: Option<String>,
    table: Option<String>,
}

impl Pattern {
    /// The error is a sentence that says what is wrong.
    pub fn parse(item: &str) -> Result<Self, String> {
        if unescaped(item).any(|(_, character)| character.is_ascii_whitespace()) {
            return Err(format!("\"{item}\" has a space. Put a comma between tables, or a backslash before it."));
        }
        let part = |text: &str| (text != "*").then(|| unescape(text));
        match split_once(item, '.') {
            Some((schema, table)) if !schema.is_empty() && !table.is_empty() => {
                Ok(Self { schema: part(schema), table: part(table) })
            }
            _ => Err(format!("\"{item}\" is not of the form schema.table. Either part may be *.")),
        }
    }

    pub fn matches(&self, name: &Name) -> bool {
        let fits = |part: &Option<String>, text: &str| part.as_ref().is_none_or(|part| part == text);
        fits(&self.schema, &name.schema) && fits(&self.table, &name.name)
    }
}

/// The items, trimmed and still escaped. A blank list has none.
pub fn items(list: &str) -> Result<Vec<&str>, String> {
    let (mut items, mut rest) = (Vec::new(), list);
    if list.trim_ascii().is_empty() {
        return Ok(items);
    }
    while let Some((item, after)) = split_once(rest, ',') {
        items.push(trim(item));
        rest = after;
    }
    items.push(trim(rest));
    if items.contains(&"") { Err("The list has an empty item.".into()) } else { Ok(items) }
}

pub fn split_once(text: &str, separator: char) -> Option<(&str, &str)> {
    let (at, _) = unescaped(text).find(|&(_, character)| character == separator)?;
    Some((&text[..at], &text[at + separator.len_utf8()..]))
}

/// Keeps a last space that is escaped.
pub fn trim(text: &str) -> &str {
    let text = text.trim_ascii_start();
    let end = text.trim_ascii_end().len();
    let first_free_space = unescaped(text).map(|(at, _)| at).find(|&at| at >= end);
    &text[..first_free_space.unwrap_or(text.len())]
}

pub fn unescape(text: &str) -> String {
    characters(text).map(|(_, character, _)| character).collect()
}

fn unescaped(text: &str) -> impl Iterator<Item = (usize, char)> {
    characters(text).filter(|(_, _, escaped)| !escaped).map(|(at, character, _)| (at, character))
}

fn characters(text: &str) -> impl Iterator<Item = (usize, char, bool)> {
    let mut rest = text.char_indices();
    std::iter::from_fn(move || match rest.next()? {
        (at, '\\') => Some((at, rest.next().map_or('\\', |(_, character)| character), true)),
        (at, character) => Some((at, character, false)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_can_be_written_with_escapes() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut word = || {
                (0..rng.usize(1..4))
                    .map(|_| rng.choice(" ,.*\\=\"é".chars().collect::<Vec<_>>()).unwrap())
                    .collect::<String>()
            };
            let name = Name { schema: word(), name: word() };
            let escape = |text: &str| text.chars().flat_map(|character| ['\\', character]).collect::<String>();
            let list = format!(" a.b ,  {}.{}  ", escape(&name.schema), escape(&name.name));
            let pattern = Pattern::parse(items(&list).unwrap()[1]).unwrap();
            assert_eq!(pattern, Pattern { schema: Some(name.schema), table: Some(name.name) });
        }
    }

    #[test]
    fn only_a_lone_star_is_a_wildcard() {
        let matches = |item| Pattern::parse(item).unwrap().matches(&Name::new("public", "pin"));
        assert_eq!(
            ["*.*", "*.pin", "public.p*", "public.\\*", "Public.pin"].map(matches),
            [true, true, false, false, false]
        );
        assert!(["pin", "public.", "a.b c.d"].into_iter().all(|item| Pattern::parse(item).is_err()));
    }
}
