//! The ways in which one scenario is run.

/// Whether changes are published under the root's name or the leaf's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Root,
    Leaf,
}

impl Mode {
    pub const BOTH: [Self; 2] = [Self::Root, Self::Leaf];

    pub fn name(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::Leaf => "leaf",
        }
    }
}

/// How the subscriber learns of new leaves: from events in the replication stream, or from the
/// publisher's catalogs. Only with `Stream` does the publisher have anything installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Stream,
    Catalog,
    /// The catalogs, on a subscriber that has not preloaded the library.
    Polling,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stream => "stream",
            Self::Catalog | Self::Polling => "catalog",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variant {
    pub mode: Mode,
    pub source: Source,
}

impl Variant {
    pub fn stream(mode: Mode) -> Self {
        Self { mode, source: Source::Stream }
    }

    pub fn catalog(mode: Mode) -> Self {
        Self { mode, source: Source::Catalog }
    }

    pub fn polling(mode: Mode) -> Self {
        Self { mode, source: Source::Polling }
    }
}

/// Makes tests of `fn scenario(variant: Variant)`: `scenario::root_stream` and so on.
///
/// The two without preloading run only with `--include-ignored`, or always with `and_polling`. With `needs_preload`
/// there are none.
#[macro_export]
macro_rules! each_variant {
    ($scenario:ident) => {
        $crate::each_variant!($scenario, with [#[ignore = "run by make test-all"]]);
    };
    ($scenario:ident, and_polling) => {
        $crate::each_variant!($scenario, with []);
    };
    ($scenario:ident, needs_preload) => {
        $crate::each_variant!($scenario, with [#[cfg(false)]]);
    };
    ($scenario:ident, with [$($attribute:tt)*]) => {
        $crate::scenario_tests! { $scenario:
            root_stream = $crate::Variant::stream($crate::Mode::Root),
            root_catalog = $crate::Variant::catalog($crate::Mode::Root),
            leaf_stream = $crate::Variant::stream($crate::Mode::Leaf),
            leaf_catalog = $crate::Variant::catalog($crate::Mode::Leaf),
            $($attribute)* root_polling = $crate::Variant::polling($crate::Mode::Root),
            $($attribute)* leaf_polling = $crate::Variant::polling($crate::Mode::Leaf)
        }
    };
}

/// Makes `scenario::root` and `scenario::leaf` of `fn scenario(mode: Mode)`.
#[macro_export]
macro_rules! each_mode {
    ($scenario:ident) => {
        $crate::scenario_tests! { $scenario: root = $crate::Mode::Root, leaf = $crate::Mode::Leaf }
    };
}

/// Makes `scenario::stream` and `scenario::catalog` of `fn scenario(source: Source)`.
#[macro_export]
macro_rules! each_source {
    ($scenario:ident) => {
        $crate::scenario_tests! { $scenario:
            stream = $crate::Source::Stream,
            catalog = $crate::Source::Catalog
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! scenario_tests {
    ($scenario:ident: $($(#[$attribute:meta])* $test:ident = $argument:expr),+) => {
        mod $scenario {
            $(
                #[test]
                $(#[$attribute])*
                fn $test() {
                    super::$scenario($argument);
                }
            )+
        }
    };
}
