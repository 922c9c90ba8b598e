//! Bytes that stay in memory up to a limit, and go to a file beyond it.

const PAGE: usize = 4096;
/// Pages that follow each other are written in runs of this many bytes.
const RUN: usize = 32 * PAGE;

/// A temporary file. An I/O error is raised by the server, so no method returns one.
pub trait File {
    /// Reads only below the end of what was written. A hole reads as zeros.
    fn read(&mut self, at: u64, into: &mut [u8]);
    fn write(&mut self, at: u64, from: &[u8]);
}

/// The memory and files that the structures of one job share.
#[derive(Clone, Copy)]
pub struct Resources {
    pub memory: usize,
    pub create_file: fn() -> Box<dyn File>,
    /// Called in long loops.
    pub allow_cancel: fn(),
}

struct Page {
    number: u64,
    dirty: bool,
    bytes: Box<[u8; PAGE]>,
}

/// The pages that have left the cache.
#[derive(Default)]
struct Spill {
    file: Option<Box<dyn File>>,
    file_length: u64,
    /// Consecutive pages that are not yet written, and so are newer than the file.
    run: Vec<u8>,
    run_at: u64,
}

impl Spill {
    fn write(&mut self, at: u64, page: &[u8], resources: Resources) {
        let run_end = self.run_at + self.run.len() as u64;
        if !self.run.is_empty() && (at != run_end || self.run.len() >= RUN.min(resources.memory / 64)) {
            self.file.get_or_insert_with(resources.create_file).write(self.run_at, &self.run);
            self.file_length = self.file_length.max(run_end);
            self.run.clear();
        }
        self.run_at = at - self.run.len() as u64;
        self.run.extend_from_slice(page);
    }

    fn read(&mut self, at: u64, page: &mut [u8]) {
        let unwritten = at.checked_sub(self.run_at).and_then(|start| self.run.get(start as usize..)?.get(..PAGE));
        match (unwritten, &mut self.file) {
            (Some(bytes), _) => page.copy_from_slice(bytes),
            (None, Some(file)) if at < self.file_length => file.read(at, page),
            (None, _) => page.fill(0),
        }
    }
}

/// An unbounded array of bytes, which are zero until they are written.
pub(crate) struct SpillBuffer {
    resources: Resources,
    /// Page `n` can only be at `n` modulo the capacity, which is a power of two.
    cache: Vec<Option<Page>>,
    capacity: usize,
    spill: Spill,
    /// The offset after the last byte that was appended.
    pub end: u64,
    /// Nothing before this is read again.
    pub start: u64,
}

impl SpillBuffer {
    /// It takes at most `1 / share` of the memory.
    pub fn new(resources: Resources, share: usize) -> Self {
        let capacity = 1 << (resources.memory / share / PAGE).max(2).ilog2();
        Self { resources, cache: Vec::new(), capacity, spill: Spill::default(), end: 0, start: 0 }
    }

    pub fn append(&mut self, bytes: &[u8]) {
        self.write(self.end, bytes);
        self.end += bytes.len() as u64;
    }

    pub fn write(&mut self, mut at: u64, mut from: &[u8]) {
        while !from.is_empty() {
            let (page, start) = (self.page(at / PAGE as u64), at as usize % PAGE);
            let (part, rest) = from.split_at(from.len().min(PAGE - start));
            page.bytes[start..start + part.len()].copy_from_slice(part);
            page.dirty = true;
            (at, from) = (at + part.len() as u64, rest);
        }
    }

    fn read(&mut self, mut at: u64, mut length: usize, mut take: impl FnMut(&[u8])) {
        while length > 0 {
            let start = at as usize % PAGE;
            let part = length.min(PAGE - start);
            take(&self.page(at / PAGE as u64).bytes[start..start + part]);
            (at, length) = (at + part as u64, length - part);
        }
    }

    pub fn read_onto(&mut self, at: u64, length: usize, onto: &mut Vec<u8>) {
        self.read(at, length, |part| onto.extend_from_slice(part));
    }

    pub fn array<const N: usize>(&mut self, at: u64) -> [u8; N] {
        let (mut bytes, mut filled) = ([0; N], 0);
        self.read(at, N, |part| {
            bytes[filled..filled + part.len()].copy_from_slice(part);
            filled += part.len();
        });
        bytes
    }

    pub fn number(&mut self, at: u64) -> u64 {
        u64::from_ne_bytes(self.array(at))
    }

    #[inline]
    fn page(&mut self, number: u64) -> &mut Page {
        let slot = number as usize & (self.capacity - 1);
        if self.cache.get(slot).and_then(Option::as_ref).is_none_or(|page| page.number != number) {
            self.fetch(slot, number);
        }
        self.cache[slot].as_mut().expect("it has been fetched")
    }

    #[cold]
    fn fetch(&mut self, slot: usize, number: u64) {
        (self.resources.allow_cancel)();
        if self.cache.len() <= slot {
            self.cache.resize_with(slot + 1, || None);
        }
        let page = self.cache[slot].get_or_insert_with(|| Page { number, dirty: false, bytes: Box::new([0; PAGE]) });
        if page.dirty && page.number >= self.start / PAGE as u64 {
            self.spill.write(page.number * PAGE as u64, &*page.bytes, self.resources);
        }
        self.spill.read(number * PAGE as u64, &mut *page.bytes);
        (page.number, page.dirty) = (number, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_what_was_written_wherever_that_went() {
        let (mut rng, mut model) = (fastrand::Rng::with_seed(1), vec![0; 64 * PAGE]);
        let resources = Resources { memory: 256 * PAGE, ..crate::copy::shadow::tests::RESOURCES };
        let mut buffer = SpillBuffer::new(resources, 64);
        for _ in 0..2000 {
            let (at, length, mut read) = (rng.usize(..56 * PAGE), rng.usize(..8 * PAGE), Vec::new());
            if rng.bool() {
                model[at..][..length].fill(rng.u8(..));
                buffer.write(at as u64, &model[at..][..length]);
            } else {
                buffer.read_onto(at as u64, length, &mut read);
                assert!(read == model[at..][..length]);
            }
        }
    }
}
