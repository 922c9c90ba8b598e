//! Trees and publications from the system caches, with no SQL and no lock.
