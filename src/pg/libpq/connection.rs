//! Connecting, and running statements.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use partrep_core::error::{Error, Result, sqlstate};
use partrep_core::sql::Parameters;
use pgrx::pg_sys;

use crate::pg::error::in_drop;
use crate::pg::sys::libpq::{self as pq, ConnStatusType, ExecStatusType, PostgresPollingStatusType as Polling};
use crate::pg::{process, text};

/// How to reach a publisher. It holds a password, so it has no `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub struct Address {
    pub conninfo: String,
    /// Keeps a user who is no superuser from borrowing the server's own credentials.
    pub needs_password: bool,
}

pub struct Connection(pub(super) *mut pq::PGconn);

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: the connection is finished only here.
        in_drop(|| unsafe {
            pq::PQfinish(self.0);
            pg_sys::ReleaseExternalFD();
        });
    }
}

type Rows = Vec<Vec<Option<String>>>;

struct Response(*mut pq::PGresult);

impl Drop for Response {
    fn drop(&mut self) {
        // SAFETY: cleared only here.
        unsafe { pq::PQclear(self.0) }
    }
}

/// # Safety
/// `text` is null or terminated.
unsafe fn owned(text: *const c_char) -> Option<String> {
    // SAFETY: as the caller promises.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().trim_end().to_owned())
}

impl Address {
    /// The parser's own message is withheld, since it quotes the string.
    fn check(&self) -> Result<()> {
        let conninfo = text::to_c(&self.conninfo);
        // SAFETY: the options are null, or an array that ends with a null keyword.
        let has_password = unsafe {
            let options = pq::PQconninfoParse(conninfo.as_ptr(), null_mut());
            if options.is_null() {
                return Err(Error::invalid("invalid connection string").hint("Write it as for CREATE SUBSCRIPTION."));
            }
            let mut all = (0..).map(|at| &*options.add(at)).take_while(|option| !option.keyword.is_null());
            let found = all.any(|option| {
                CStr::from_ptr(option.keyword) == c"password" && !option.val.is_null() && *option.val != 0
            });
            pq::PQconninfoFree(options);
            found
        };
        if self.needs_password && !has_password { Err(password_required()) } else { Ok(()) }
    }
}

fn password_required() -> Error {
    error!(PASSWORD_REQUIRED, "password is required")
        .detail("A user who is not a superuser must give a password in the connection string, and the publisher must ask for it.")
}

impl Connection {
    /// With `replication` the other end is a WAL sender, which takes [`command`](Self::command) but no parameters.
    pub fn open(address: &Address, replication: bool, timeout: Duration) -> Result<Self> {
        extern "C" fn ignore_notice(_: *mut c_void, _: *const c_char) {}
        address.check()?;
        let conninfo = text::to_c(&address.conninfo);
        // Later entries override the string. Its application name may be that of a synchronous standby.
        let keys = [c"dbname", c"replication", c"client_encoding", c"application_name"].map(CStr::as_ptr);
        let replication = if replication { c"database" } else { c"false" };
        let values = [&conninfo, replication, c"UTF8", c"pg_partrep"].map(CStr::as_ptr);
        let [keys, values] = [keys, values].map(|list| [list.as_slice(), &[null()]].concat());
        // SAFETY: both arrays end with null. Out of memory gives a null connection, which libpq accepts.
        unsafe {
            pg_sys::ReserveExternalFD();
            let connection = Self(pq::PQconnectStartParams(keys.as_ptr(), values.as_ptr(), 1));
            pq::PQsetNoticeProcessor(connection.0, Some(ignore_notice), null_mut());
            connection.finish_connecting(Instant::now() + timeout).map_err(|error| {
                error!(UNABLE_TO_CONNECT, "could not connect to the publisher")
                    .detail(error.detail.unwrap_or(error.message))
                    .hint("Check that the publisher is running, and the connection string.")
            })?;
            if address.needs_password && pq::PQconnectionUsedPassword(connection.0) == 0 {
                return Err(password_required());
            }
            pq::PQsetnonblocking(connection.0, 1);
            Ok(connection)
        }
    }

    fn finish_connecting(&self, deadline: Instant) -> Result<()> {
        let mut step = Polling::PGRES_POLLING_WRITING;
        // SAFETY: the connection is valid.
        unsafe {
            while step != Polling::PGRES_POLLING_OK {
                if step == Polling::PGRES_POLLING_FAILED || pq::PQstatus(self.0) == ConnStatusType::CONNECTION_BAD {
                    return Err(self.failure());
                }
                let reading = step == Polling::PGRES_POLLING_READING;
                self.wait(if reading { pg_sys::WL_SOCKET_READABLE } else { pg_sys::WL_SOCKET_WRITEABLE }, deadline)?;
                step = pq::PQconnectPoll(self.0);
            }
        }
        Ok(())
    }

    /// Returns whether the socket became ready for these events before the deadline.
    pub(super) fn poll(&self, events: u32, deadline: Instant) -> Result<bool> {
        // SAFETY: the connection is valid.
        let socket = unsafe { pq::PQsocket(self.0) };
        if socket < 0 {
            return Err(self.failure());
        }
        loop {
            let is_ready = process::wait(deadline.saturating_duration_since(Instant::now()), Some((socket, events)));
            if is_ready || Instant::now() >= deadline {
                return Ok(is_ready);
            }
        }
    }

    fn wait(&self, events: u32, deadline: Instant) -> Result<()> {
        if Instant::now() < deadline && self.poll(events, deadline)? {
            return Ok(());
        }
        Err(error!(CONNECTION_FAILURE, "the publisher did not answer in time")
            .hint("Check the network, or raise \"partrep.publisher_timeout\"."))
    }

    pub(super) fn failure(&self) -> Error {
        // SAFETY: the connection is valid.
        let detail = unsafe { owned(pq::PQerrorMessage(self.0)) };
        Error { detail, ..error!(CONNECTION_FAILURE, "lost the connection to the publisher") }
    }

    pub fn server_version(&self) -> u32 {
        // SAFETY: the connection is valid.
        unsafe { pq::PQserverVersion(self.0) }.unsigned_abs()
    }

    /// Runs one or more statements, and returns the first row of the last. One that starts a copy returns at once, and
    /// [`receive`](Self::receive) gives its data.
    pub fn command(&self, sql: &str, timeout: Duration) -> Result<Vec<Option<String>>> {
        self.send_command(sql)?;
        self.first_row(timeout)
    }

    /// The same for a connection whose `client_encoding` has been set to this database's.
    pub fn command_in_own_encoding(&self, sql: &str, timeout: Duration) -> Result<Vec<Option<String>>> {
        self.send_text(&text::to_server(sql))?;
        self.first_row(timeout)
    }

    fn first_row(&self, timeout: Duration) -> Result<Vec<Option<String>>> {
        Ok(self.read_results(timeout)?.into_iter().next().unwrap_or_default())
    }

    /// Sends statements, and does not wait for them.
    pub fn send_command(&self, sql: &str) -> Result<()> {
        self.send_text(&text::to_c(sql))
    }

    fn send_text(&self, sql: &CStr) -> Result<()> {
        // SAFETY: the text is copied.
        if unsafe { pq::PQsendQuery(self.0, sql.as_ptr()) } == 0 { Err(self.failure()) } else { Ok(()) }
    }

    /// Sends a query, whose rows [`read_results`](Self::read_results) then gives.
    pub fn send_query(&self, sql: &str, parameters: Parameters) -> Result<()> {
        let sql = text::to_c(sql);
        let owned_values: Vec<_> = parameters.iter().map(|value| value.text().as_deref().map(text::to_c)).collect();
        let values: Vec<_> = owned_values.iter().map(|value| value.as_deref().map_or(null(), CStr::as_ptr)).collect();
        let (count, types) = (values.len() as i32, vec![pg_sys::TEXTOID.to_u32(); values.len()]);
        // SAFETY: both arrays are as long as stated, and are copied.
        let sent = unsafe {
            pq::PQsendQueryParams(self.0, sql.as_ptr(), count, types.as_ptr(), values.as_ptr(), null(), null(), 0)
        };
        if sent == 0 { Err(self.failure()) } else { Ok(()) }
    }

    /// The rows of the last statement. After an error of class 08 or a cancel, the connection cannot be used again.
    pub fn read_results(&self, timeout: Duration) -> Result<Rows> {
        let (deadline, mut rows) = (Instant::now() + timeout, Ok(Vec::new()));
        while let Some(response) = self.next_response(deadline)? {
            // SAFETY: the result is valid.
            match unsafe { pq::PQresultStatus(response.0) } {
                ExecStatusType::PGRES_COPY_OUT | ExecStatusType::PGRES_COPY_BOTH => break,
                // A WAL sender has ended its half of the copy. This result would repeat for ever.
                ExecStatusType::PGRES_COPY_IN => return Err(self.failure()),
                ExecStatusType::PGRES_TUPLES_OK | ExecStatusType::PGRES_COMMAND_OK => {
                    rows = rows.map(|_| response.rows())
                }
                _ => rows = rows.and_then(|_| Err(response.error().unwrap_or_else(|| self.failure()))),
            }
        }
        rows
    }

    fn next_response(&self, deadline: Instant) -> Result<Option<Response>> {
        // SAFETY: the connection is valid, and the result is fetched only when that cannot block.
        unsafe {
            loop {
                let unsent = pq::PQflush(self.0);
                if unsent == 0 && pq::PQisBusy(self.0) == 0 {
                    let response = pq::PQgetResult(self.0);
                    return Ok((!response.is_null()).then(|| Response(response)));
                }
                let writable = if unsent > 0 { pg_sys::WL_SOCKET_WRITEABLE } else { 0 };
                self.wait(pg_sys::WL_SOCKET_READABLE | writable, deadline)?;
                if unsent < 0 || pq::PQconsumeInput(self.0) == 0 {
                    return Err(self.failure());
                }
            }
        }
    }
}

impl Response {
    fn rows(&self) -> Rows {
        // SAFETY: the result is valid, and so is each position. A value that is not null is terminated.
        unsafe {
            let value = |row, column| {
                (pq::PQgetisnull(self.0, row, column) == 0)
                    .then(|| CStr::from_ptr(pq::PQgetvalue(self.0, row, column)).to_string_lossy().into_owned())
            };
            let row = |row| (0..pq::PQnfields(self.0)).map(|column| value(row, column)).collect();
            (0..pq::PQntuples(self.0)).map(row).collect()
        }
    }

    /// `None` if the error is libpq's own, and not the publisher's.
    fn error(&self) -> Option<Error> {
        // SAFETY: the result is valid.
        let field = |code: u8| unsafe { owned(pq::PQresultErrorField(self.0, code.into())) };
        let (sqlstate, message) = (field(pq::PG_DIAG_SQLSTATE)?, field(pq::PG_DIAG_MESSAGE_PRIMARY)?);
        // A cancel or a shutdown on the publisher must not pass for a cancel of this session.
        let sqlstate = if sqlstate.starts_with("57") { sqlstate::CONNECTION_FAILURE.to_owned() } else { sqlstate };
        let (detail, hint) = (field(pq::PG_DIAG_MESSAGE_DETAIL), field(pq::PG_DIAG_MESSAGE_HINT));
        Some(Error { sqlstate, message: format!("the publisher reports: {message}"), detail, hint })
    }
}
