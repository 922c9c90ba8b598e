//! Text of any database as UTF-8. Unlike `pg::text` it never raises, which would block the slot for
//! good, and it works outside a transaction.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::rc::Rc;

use pgrx::pg_sys;

use super::allow_cancel;
use super::memory::OwnedContext;
use super::text::UTF8;

const CHUNK: usize = 1024;

#[derive(Clone)]
pub struct Encoding {
    database: i32,
    /// None for UTF-8 itself, and for SQL_ASCII, whose bytes are taken as UTF-8.
    conversion: Option<Rc<Conversion>>,
}

struct Conversion {
    function: *mut pg_sys::FmgrInfo,
    _memory: OwnedContext,
}

impl Encoding {
    pub fn of_database() -> Self {
        // SAFETY: reads a global, and the catalogs.
        let (database, function) = unsafe {
            let database = pg_sys::GetDatabaseEncoding();
            (database, pg_sys::FindDefaultConversionProc(database, UTF8))
        };
        let conversion = (database != UTF8 && function != pg_sys::InvalidOid).then(|| {
            let memory = OwnedContext::new();
            Rc::new(Conversion { function: memory.function(function), _memory: memory })
        });
        Self { database, conversion }
    }

    #[inline]
    pub(super) fn is_utf8(&self) -> bool {
        self.database == UTF8
    }

    /// # Safety
    /// The text is terminated.
    pub(super) unsafe fn string(&self, text: *const c_char) -> String {
        // SAFETY: as the caller promises.
        self.decode(unsafe { CStr::from_ptr(text) }.to_bytes()).0.into_owned()
    }

    /// The text, and whether it is exact. What has no Unicode equivalent becomes U+FFFD.
    pub fn decode<'a>(&self, bytes: &'a [u8]) -> (Cow<'a, str>, bool) {
        let Some(conversion) = self.conversion.as_ref().filter(|_| !bytes.is_ascii()) else {
            let text = String::from_utf8_lossy(bytes);
            let exact = matches!(text, Cow::Borrowed(_));
            return (text, exact);
        };
        let (mut text, mut exact, mut rest) = (String::with_capacity(bytes.len()), true, bytes);
        while let [first, ..] = *rest {
            allow_cancel();
            let mut used = self.convert(conversion, &rest[..rest.len().min(CHUNK)], &mut text);
            if used == 0 {
                text.push(if first == 0 { '\0' } else { char::REPLACEMENT_CHARACTER });
                exact &= first == 0;
                // SAFETY: in a database's encoding, the first byte gives a character's length.
                used = (unsafe { pg_sys::pg_encoding_mblen(self.database, rest.as_ptr().cast()) } as usize).max(1);
            }
            rest = rest.get(used..).unwrap_or_default();
        }
        (text.into(), exact)
    }

    /// Converts up to the first character that it cannot, and returns how many bytes that took.
    fn convert(&self, conversion: &Conversion, chunk: &[u8], text: &mut String) -> usize {
        let mut converted = [0; CHUNK * pg_sys::MAX_CONVERSION_GROWTH as usize + 1];
        // SAFETY: these are every conversion's arguments, and the buffer has room for the worst case.
        let used = unsafe {
            pg_sys::FunctionCall6Coll(
                conversion.function,
                pg_sys::InvalidOid,
                self.database.into(),
                UTF8.into(),
                chunk.as_ptr().into(),
                converted.as_mut_ptr().into(),
                (chunk.len() as i32).into(),
                true.into(),
            )
        };
        text.push_str(&CStr::from_bytes_until_nul(&converted).unwrap_or_default().to_string_lossy());
        used.value() as i32 as usize
    }
}
