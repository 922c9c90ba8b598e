//! One connection. Values come back as PostgreSQL prints them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use postgres::error::DbError;
use postgres::{Client, Config, NoTls, SimpleQueryMessage};

use crate::wait::wait_for;

/// An error or a notice from the server.
#[derive(Clone, Debug, Default)]
pub struct SqlError {
    pub severity: String,
    /// Empty if the connection failed.
    pub sqlstate: String,
    pub message: String,
    pub detail: String,
    pub hint: String,
    pub context: String,
}

impl SqlError {
    pub fn mentions(&self, text: &str) -> bool {
        [&self.message, &self.detail, &self.hint, &self.context].iter().any(|part| part.contains(text))
    }
}

impl From<&DbError> for SqlError {
    fn from(error: &DbError) -> Self {
        Self {
            severity: error.severity().into(),
            sqlstate: error.code().code().into(),
            message: error.message().into(),
            detail: error.detail().unwrap_or_default().into(),
            hint: error.hint().unwrap_or_default().into(),
            context: error.where_().unwrap_or_default().into(),
        }
    }
}

impl From<postgres::Error> for Box<SqlError> {
    fn from(error: postgres::Error) -> Self {
        Box::new(match error.as_db_error() {
            Some(from_server) => from_server.into(),
            None => SqlError { message: format!("{error:?}"), ..SqlError::default() },
        })
    }
}

/// Connects on first use, and again after its connection is lost.
///
/// As with `psql -c`, several statements in one string are one transaction.
pub struct Session {
    server_name: String,
    config: Config,
    client: Mutex<Option<Client>>,
    notices: Arc<Mutex<Vec<SqlError>>>,
}

impl Session {
    pub(crate) fn new(server_name: &str, port: u16, user: &str, database: &str) -> Self {
        let notices = Arc::new(Mutex::new(Vec::new()));
        let received = Arc::clone(&notices);
        let mut config = Config::new();
        config.host("127.0.0.1").port(port).user(user).dbname(database);
        // A statement that hangs must fail its test, not hold up the suite.
        config.options("-c statement_timeout=120s");
        config.notice_callback(move |notice| lock(&received).push(SqlError::from(&notice)));
        Self { server_name: server_name.into(), config, client: Mutex::new(None), notices }
    }

    pub(crate) fn connect(&self) -> Result<(), String> {
        self.try_query("").map(drop).map_err(|error| error.message)
    }

    pub(crate) fn disconnect(&self) {
        lock(&self.client).take();
    }

    /// The driver's own client, for parameters, binary values and COPY.
    pub fn with_client<T>(
        &self,
        action: impl FnOnce(&mut Client) -> Result<T, postgres::Error>,
    ) -> Result<T, Box<SqlError>> {
        let mut slot = lock(&self.client);
        let client = match slot.take() {
            Some(client) if !client.is_closed() => client,
            _ => self.config.connect(NoTls)?,
        };
        Ok(action(slot.insert(client))?)
    }

    /// The rows of every statement in `sql`, with `None` for NULL.
    pub fn try_query(&self, sql: &str) -> Result<Vec<Vec<Option<String>>>, Box<SqlError>> {
        let messages = self.with_client(|client| client.simple_query(sql))?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|column| row.get(column).map(String::from)).collect())
            }
            _ => None,
        });
        Ok(rows.collect())
    }

    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        match self.try_query(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("on the {}: {error:?}\n{sql}", self.server_name),
        }
    }

    #[track_caller]
    pub fn run(&self, sql: &str) {
        self.query(sql);
    }

    /// Rows as `psql -At` prints them: `|` between columns, and nothing for NULL.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        self.query(sql).into_iter().map(join_columns).collect()
    }

    /// The only row, in the form of [`rows`](Self::rows).
    #[track_caller]
    pub fn value(&self, sql: &str) -> String {
        let mut rows = self.rows(sql);
        assert_eq!(rows.len(), 1, "expected one row from {sql}, got {rows:?}");
        rows.remove(0)
    }

    #[track_caller]
    pub fn number(&self, sql: &str) -> i64 {
        match self.value(sql).parse() {
            Ok(number) => number,
            Err(error) => panic!("expected an integer from {sql}: {error}"),
        }
    }

    /// Counts the rows of `from`, which may end in a WHERE clause.
    #[track_caller]
    pub fn count(&self, from: &str) -> i64 {
        self.number(&format!("SELECT count(*) FROM {from}"))
    }

    #[track_caller]
    pub fn has_table(&self, name: &str) -> bool {
        self.value(&format!("SELECT to_regclass({}) IS NOT NULL", quote_literal(name))) == "t"
    }

    /// The error that `sql` must raise.
    #[track_caller]
    pub fn error(&self, sql: &str) -> SqlError {
        match self.try_query(sql) {
            Ok(rows) => panic!("expected an error from {sql}, got {rows:?}"),
            Err(error) => {
                assert!(!error.sqlstate.is_empty(), "{sql} lost the connection: {error:#?}");
                *error
            }
        }
    }

    #[track_caller]
    pub fn expect_error(&self, sqlstate: &str, sql: &str) -> SqlError {
        let error = self.error(sql);
        assert_eq!(error.sqlstate, sqlstate, "{sql}\n{error:#?}");
        error
    }

    /// The notices and warnings received since the last call.
    pub fn take_notices(&self) -> Vec<SqlError> {
        std::mem::take(&mut lock(&self.notices))
    }

    /// Waits until `SELECT <condition>` is true.
    #[track_caller]
    pub fn wait_until(&self, condition: &str) {
        self.wait_for_rows(&format!("SELECT {condition}"), &["t"]);
    }

    /// Waits for exactly these rows. The query is retried after an error, as its table may not exist yet.
    #[track_caller]
    pub fn wait_for_rows(&self, sql: &str, expected: &[&str]) {
        wait_for(&format!("{expected:?} from the {}: {sql}", self.server_name), || {
            let rows = self.try_query(sql).map_err(|error| error.message)?;
            let rows: Vec<String> = rows.into_iter().map(join_columns).collect();
            if rows == expected { Ok(()) } else { Err(format!("{rows:?}")) }
        });
    }
}

pub fn quote_ident(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn quote_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn join_columns(row: Vec<Option<String>>) -> String {
    row.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>().join("|")
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
