//! `jsonb` from its stored form, straight to its text inside a JSON string.

use super::numeric;
use crate::wire::output::json::escape;

const COUNT: u32 = 0x0fff_ffff;
const IS_SCALAR: u32 = 0x1000_0000;
const IS_OBJECT: u32 = 0x2000_0000;
const HAS_END_OFFSET: u32 = 0x8000_0000;

/// The server checks its stack and its memory, so what is deeper or longer is left to it.
const DEEPEST: u32 = 64;
const LONGEST: usize = 4 << 20;

/// `stored` follows the varlena header, and its strings are UTF-8.
pub fn jsonb(out: &mut Vec<u8>, stored: &[u8]) -> Option<()> {
    if stored.len() > LONGEST {
        return None;
    }
    out.push(b'"');
    JsonbPrinter { limit: out.len() + LONGEST, out }.container(stored, 0)?;
    out.push(b'"');
    Some(())
}

struct JsonbPrinter<'a> {
    out: &'a mut Vec<u8>,
    limit: usize,
}

/// Where an entry's data ends, given where it starts.
fn end_of(entry: u32, start: usize) -> usize {
    (entry & COUNT) as usize + if entry & HAS_END_OFFSET == 0 { start } else { 0 }
}

impl JsonbPrinter<'_> {
    fn container(&mut self, stored: &[u8], depth: u32) -> Option<()> {
        let (header, rest) = stored.split_first_chunk().filter(|_| depth < DEEPEST)?;
        let header = u32::from_ne_bytes(*header);
        let (count, is_object) = ((header & COUNT) as usize, header & IS_OBJECT != 0);
        // An object has the entries of all its keys, then those of its values.
        let (keys, rest) = rest.split_at_checked(if is_object { 4 * count } else { 0 })?;
        let (values, data) = rest.split_at_checked(4 * count)?;
        let [mut keys, values] =
            [keys, values].map(|entries| entries.as_chunks().0.iter().map(|entry| u32::from_ne_bytes(*entry)));

        let brackets = (header & IS_SCALAR == 0).then_some(if is_object { b"{}" } else { b"[]" });
        self.out.extend(brackets.map(|[open, _]| open));
        let (mut key_start, mut start) = (0, keys.clone().fold(0, |start, key| end_of(key, start)));
        for (index, value) in values.enumerate() {
            if index > 0 {
                self.out.extend_from_slice(b", ");
            }
            if let Some(key) = keys.next() {
                let key_end = end_of(key, key_start);
                self.string(data.get(key_start..key_end)?);
                self.out.extend_from_slice(b": ");
                key_start = key_end;
            }
            let end = end_of(value, start);
            self.value(value, data.get(..end)?, start, depth)?;
            start = end;
        }
        self.out.extend(brackets.map(|[_, close]| close));
        Some(())
    }

    #[inline]
    fn value(&mut self, entry: u32, data: &[u8], start: usize, depth: u32) -> Option<()> {
        let aligned = || data.get(start.next_multiple_of(4)..);
        match entry >> 28 & 7 {
            0 => self.string(data.get(start..)?),
            1 => numeric(self.out, after_varlena_header(aligned()?)?)?,
            2 => self.out.extend_from_slice(b"false"),
            3 => self.out.extend_from_slice(b"true"),
            4 => self.out.extend_from_slice(b"null"),
            5 => self.container(aligned()?, depth + 1)?,
            _ => return None,
        }
        (self.out.len() <= self.limit).then_some(())
    }

    #[inline]
    fn string(&mut self, text: &[u8]) {
        self.out.extend_from_slice(b"\\\"");
        escape::<2>(self.out, text);
        self.out.extend_from_slice(b"\\\"");
    }
}

fn after_varlena_header(varlena: &[u8]) -> Option<&[u8]> {
    let is_short = varlena.first()? & if cfg!(target_endian = "little") { 0x01 } else { 0x80 } != 0;
    varlena.get(if is_short { 1 } else { 4 }..)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_values_do_not_panic() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut printed = 0;
        for _ in 0..20_000 {
            let words: Vec<u32> = (0..rng.usize(..12)).map(|_| rng.u32(..16) << 28 | rng.u32(..9)).collect();
            let stored: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
            printed += usize::from(jsonb(&mut Vec::new(), &stored).is_some());
        }
        assert!((1..20_000).contains(&printed));
    }
}
