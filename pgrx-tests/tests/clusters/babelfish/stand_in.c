/*
 * Two types whose text depends on the process, as in Babelfish. A variant here is one letter for
 * its type, then its value as text.
 */

#include "postgres.h"

#include "commands/trigger.h"
#include "fmgr.h"
#include "replication/logicalworker.h"
#include "replication/walsender.h"
#include "utils/builtins.h"

PG_MODULE_MAGIC;

static bool
reads_raw(void)
{
	return SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA || IsLogicalWorker();
}

PG_FUNCTION_INFO_V1(variant_in);
Datum
variant_in(PG_FUNCTION_ARGS)
{
	return reads_raw() ? byteain(fcinfo) : CStringGetTextDatum(psprintf("t%s", PG_GETARG_CSTRING(0)));
}

PG_FUNCTION_INFO_V1(variant_out);
Datum
variant_out(PG_FUNCTION_ARGS)
{
	return am_db_walsender ? byteaout(fcinfo) : CStringGetDatum(pstrdup(TextDatumGetCString(PG_GETARG_DATUM(0)) + 1));
}

/* Only apply reads back what the type prints. Any other session gets the bytes of the text. */
PG_FUNCTION_INFO_V1(binary_in);
Datum
binary_in(PG_FUNCTION_ARGS)
{
	char	   *text = PG_GETARG_CSTRING(0);

	if (!reads_raw())
		return CStringGetTextDatum(text);
	return DirectFunctionCall1(byteain, CStringGetDatum(psprintf("\\%s", text + 1)));
}

PG_FUNCTION_INFO_V1(binary_out);
Datum
binary_out(PG_FUNCTION_ARGS)
{
	return CStringGetDatum(psprintf("0%s", DatumGetCString(byteaout(fcinfo)) + 1));
}
