//! Exports functions under the symbols that the server looks up, where pgrx would choose other names.

/// Exports each `#[pg_extern]` function under its plain name too, beside pgrx's `NAME_wrapper`.
macro_rules! export_without_suffix {
    ($($name:ident),+ $(,)?) => {$(
        #[allow(unsafe_code)]
        const _: () = {
            use pgrx::pg_sys::{Datum, FunctionCallInfo, Pg_finfo_record};

            unsafe extern "C-unwind" {
                #[link_name = concat!(stringify!($name), "_wrapper")]
                fn wrapper(info: FunctionCallInfo) -> Datum;
            }

            #[unsafe(export_name = concat!("pg_finfo_", stringify!($name)))]
            extern "C" fn info() -> &'static Pg_finfo_record {
                &Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = stringify!($name))]
            unsafe extern "C-unwind" fn call(info: FunctionCallInfo) -> Datum {
                // SAFETY: the function manager passes a valid call, and this frame has nothing to drop.
                unsafe { wrapper(info) }
            }
        };
    )+};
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

/// Exports a `Plugin` as this library's output plugin.
macro_rules! output_plugin {
    ($plugin:ty) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        extern "C-unwind" fn _PG_output_plugin_init(callbacks: &mut pgrx::pg_sys::OutputPluginCallbacks) {
            $crate::pg::decoding::register::<$plugin>(callbacks)
        }
    };
}
