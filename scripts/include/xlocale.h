/* conda-forge builds PostgreSQL 18 against a C library that has this header; glibc merged it. */
#include <locale.h>
