//! JSON strings, escaped exactly as PostgreSQL's `escape_json` does it.

const BLOCK: usize = 16;

#[inline]
pub fn string(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    escape::<1>(out, text);
    out.push(b'"');
}

/// The inside of a string that is `DEPTH` strings deep: 2 for JSON text that is itself a value.
#[inline]
pub fn escape<const DEPTH: usize>(out: &mut Vec<u8>, mut text: &[u8]) {
    while let Some(at) = find_special(text) {
        out.extend_from_slice(&text[..at]);
        escape_special::<DEPTH>(out, text[at]);
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}

fn escape_special<const DEPTH: usize>(out: &mut Vec<u8>, byte: u8) {
    out.extend_from_slice(&[b'\\'; DEPTH]);
    match letter(byte) {
        Some(quoting @ (b'"' | b'\\')) if DEPTH == 2 => out.extend_from_slice(&[b'\\', quoting]),
        Some(letter) => out.push(letter),
        None => {
            let [high, low] = hex_pair(byte);
            out.extend_from_slice(&[b'u', b'0', b'0', high, low]);
        }
    }
}

fn letter(special: u8) -> Option<u8> {
    Some(match special {
        b'"' | b'\\' => special,
        b'\n' => b'n',
        b'\r' => b'r',
        b'\t' => b't',
        0x08 => b'b',
        0x0c => b'f',
        _ => return None,
    })
}

/// How long `escape::<1>` would make it.
pub fn escaped_length(text: &[u8]) -> usize {
    text.iter().map(|&byte| if is_special(byte) { letter(byte).map_or(6, |_| 2) } else { 1 }).sum()
}

#[inline]
fn is_special(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\')
}

#[inline]
fn find_special(text: &[u8]) -> Option<usize> {
    // With no early exit, this compiles to a few vector instructions.
    let is_clean = |block: &&[u8; BLOCK]| !block.iter().fold(false, |found, &byte| found | is_special(byte));
    let blocks = text.as_chunks::<BLOCK>().0;
    let clean = blocks.iter().take_while(is_clean).count();
    if clean == blocks.len() && text.last_chunk().as_ref().is_some_and(is_clean) {
        return None;
    }
    let mut at = clean * BLOCK;
    while let Some(word) = text[at..].first_chunk() {
        match special_bits(u64::from_le_bytes(*word)) {
            0 => at += word.len(),
            bits => return Some(at + bits.trailing_zeros() as usize / 8),
        }
    }
    text[at..].iter().position(|&byte| is_special(byte)).map(|offset| at + offset)
}

/// The lowest bit set is in the first special byte. Higher ones may be false.
#[inline]
fn special_bits(word: u64) -> u64 {
    let each = |byte: u8| u64::from_le_bytes([byte; 8]);
    let below = |word: u64, limit: u8| word.wrapping_sub(each(limit)) & !word;
    (below(word, 0x20) | below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1)) & each(0x80)
}

#[inline]
pub(super) const fn hex_pair(byte: u8) -> [u8; 2] {
    const fn digit(nibble: u8) -> u8 {
        nibble + if nibble < 10 { b'0' } else { b'a' - 10 }
    }
    [digit(byte >> 4), digit(byte & 15)]
}

/// The same JSON in ASCII, which is valid in every encoding that a database can have.
pub fn to_ascii(json: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(json.len());
    for character in String::from_utf8_lossy(json).chars() {
        if character.is_ascii() {
            out.push(character as u8);
            continue;
        }
        for unit in character.encode_utf16(&mut [0; 2]) {
            out.extend_from_slice(b"\\u");
            out.extend(unit.to_be_bytes().into_iter().flat_map(hex_pair));
        }
    }
    out
}

/// `,"key":"text"`
pub(super) fn member(out: &mut Vec<u8>, key: &str, text: &str) {
    self::key(out, key);
    string(out, text.as_bytes());
}

pub(super) fn optional(out: &mut Vec<u8>, text: Option<&str>) {
    match text {
        Some(text) => string(out, text.as_bytes()),
        None => out.extend_from_slice(b"null"),
    }
}

/// `,"key":[entries]`
pub(super) fn array<T>(
    out: &mut Vec<u8>,
    key: &str,
    items: impl IntoIterator<Item = T>,
    write: impl Fn(T, &mut Vec<u8>),
) {
    self::key(out, key);
    out.push(b'[');
    for (at, item) in items.into_iter().enumerate() {
        out.extend((at > 0).then_some(b','));
        write(item, out);
    }
    out.push(b']');
}

/// `,"key":`
pub(super) fn key(out: &mut Vec<u8>, key: &str) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(key.as_bytes());
    out.extend_from_slice(b"\":");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_text(rng: &mut fastrand::Rng) -> String {
        let rarity = rng.u8(1..60);
        let awkward = ['"', '\\', '\n', '\0', '\x1f', ' ', '!', '#', '\x7f', '\x08', '\x0c', 'é', '¢', '😀'];
        let length = rng.usize(..80);
        (0..length).map(|_| if rng.u8(..rarity) == 0 { rng.choice(awkward).unwrap() } else { 'a' }).collect()
    }

    #[test]
    fn escaping_agrees_with_serde_at_both_depths() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let text = random_text(&mut rng);
            let expected = serde_json::to_string(&text).unwrap();
            let (mut once, mut twice) = (Vec::new(), b"\"\\\"".to_vec());
            string(&mut once, text.as_bytes());
            assert_eq!(once, expected.as_bytes());
            assert_eq!(escaped_length(text.as_bytes()) + 2, once.len());
            escape::<2>(&mut twice, text.as_bytes());
            twice.extend_from_slice(b"\\\"\"");
            assert_eq!(twice, serde_json::to_vec(&expected).unwrap());

            let ascii = to_ascii(&once);
            assert!(ascii.is_ascii());
            assert_eq!(serde_json::from_slice::<String>(&ascii).unwrap(), text);
        }
    }
}
