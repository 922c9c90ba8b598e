//! Exports safe Rust functions under the symbols that the server looks up.

/// Runs when the library is loaded.
macro_rules! on_load {
    ($body:expr) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        extern "C-unwind" fn _PG_init() {
            let body = $body;
            // SAFETY: the server calls this directly.
            unsafe { $crate::pg::error::guard(body) }
        }
    };
}

/// Exports `fn(&Call) -> impl Returned` as the C function `$symbol`, for a script in `sql/` to declare.
macro_rules! sql_function {
    ($symbol:literal, $function:expr) => {
        sql_function!($symbol, $function, $crate::pg::call::dispatch);
    };
    ($symbol:literal, $function:expr, $dispatch:path) => {
        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(export_name = concat!("pg_finfo_", $symbol))]
            extern "C" fn info() -> &'static pgrx::pg_sys::Pg_finfo_record {
                &pgrx::pg_sys::Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = $symbol)]
            extern "C-unwind" fn call(info: pgrx::pg_sys::FunctionCallInfo) -> pgrx::pg_sys::Datum {
                // SAFETY: the function manager passes a valid call.
                unsafe { $dispatch(info, $function) }
            }
        };
    };
}

/// Exports `fn(&Call, &Procedure)` as the C procedure `$symbol`, which can commit.
macro_rules! sql_procedure {
    ($symbol:literal, $function:expr) => {
        sql_function!($symbol, $function, $crate::pg::procedure::dispatch);
    };
}

/// Exports `fn(Assignment)` as the main function of a background worker.
macro_rules! worker_main {
    ($symbol:literal, $function:expr) => {
        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(export_name = $symbol)]
            extern "C-unwind" fn main(_: pgrx::pg_sys::Datum) {
                let body = || $function($crate::pg::process::begin_worker());
                // SAFETY: the server calls this directly.
                unsafe { $crate::pg::error::guard(body) }
            }
        };
    };
}
