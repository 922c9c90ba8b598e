//! A publisher's expression, parsed and printed again. Its text is never run.

use partrep_core::model::{Column, Name, Oid, expression};
use partrep_core::sql::identifier;
use pgrx::PgList;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, NodeTag, RawParseMode};

use super::cache::context_for;
use super::sys::server;
use super::{raise, text, xact};

/// The first statement of the text, and the first item of its select list. Raises unless it has one.
fn parse(sql: &str, mode: RawParseMode::Type) -> (*mut pg_sys::RawStmt, *mut pg_sys::ResTarget) {
    let sql = text::to_server(sql);
    // SAFETY: the parser returns a list of statements, and the kind of the one that is read is checked.
    let found = unsafe {
        let statement = PgList::<pg_sys::RawStmt>::from_pg(pg_sys::raw_parser(sql.as_ptr(), mode)).head();
        statement
            .filter(|&it| (*(*it).stmt).type_ == NodeTag::T_SelectStmt)
            .and_then(|it| Some((it, PgList::from_pg((*(*it).stmt.cast::<pg_sys::SelectStmt>()).targetList).head()?)))
    };
    found.unwrap_or_else(|| raise(partrep_core::error::Error::invalid("malformed expression")))
}

fn function(oid: Oid) -> (String, bool) {
    // SAFETY: the function is in a tree that has just been analyzed.
    unsafe {
        let is_immutable = pg_sys::func_volatile(oid.into()) as u8 == pg_sys::PROVOLATILE_IMMUTABLE;
        (text::from_server(pg_sys::get_func_name(oid.into())), is_immutable)
    }
}

/// The SQL of an expression over these columns, whose type names are this server's. The error is the part that cannot be
/// carried. It raises if the text is no expression here.
pub fn reprint(
    text: &str,
    columns: &[Column],
    types: &[&Name],
    is_of_babelfish: Option<fn(Oid) -> bool>,
) -> Result<String, String> {
    let items = Vec::from_iter(columns.iter().map(|it| format!("NULL::{} AS {}", it.type_name, identifier(&it.name))));
    let frame = format!("SELECT 1 FROM (SELECT {}) t", items.join(", "));
    let numbered = Vec::from_iter(columns.iter().zip(1..).map(|(it, number)| Column { number, ..it.clone() }));
    // SAFETY: each node comes from the parser, and only the publisher's one expression is put into our own query, whose
    // first relation has the columns in this order. The results are copied before their memory is freed.
    xact::temp_context(|| unsafe {
        let printed = |node: *mut pg_sys::Node| text::from_server(pg_sys::nodeToString(node.cast()));
        let written = (*parse(text, RawParseMode::RAW_PARSE_PLPGSQL_EXPR).1).val;
        expression::check_written(&printed(written), types, is_of_babelfish.is_some())?;

        let (statement, target) = parse(&frame, RawParseMode::RAW_PARSE_DEFAULT);
        (*target).val = written;
        let (no_types, no_environment) = (std::ptr::null(), std::ptr::null_mut());
        let query = text::as_replica(|| {
            pg_guard_ffi_boundary(|| {
                server::parse_analyze_fixedparams(statement, c"".as_ptr(), no_types, 0, no_environment)
            })
        });
        let targets = PgList::<pg_sys::TargetEntry>::from_pg((*query).targetList);
        let is_plain = targets.len() == 1 && !((*query).hasAggs || (*query).hasWindowFuncs || (*query).hasTargetSRFs);
        let analyzed = (*targets.head().filter(|_| is_plain).ok_or("an aggregate or a set")?).expr.cast();
        expression::check_analyzed(&printed(analyzed), function, is_of_babelfish.unwrap_or(|_| false))?;
        Ok(text::from_server(pg_sys::deparse_expression(
            analyzed,
            context_for(&numbered).unwrap_or_default(),
            false,
            false,
        )))
    })
}
