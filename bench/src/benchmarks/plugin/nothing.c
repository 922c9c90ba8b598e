/*
 * Two floors. With no option this plugin does nothing, which is the cost of decoding alone.
 * Given a length, it writes a blank line that long for each change, which adds the server's cost
 * of taking the lines.
 */

#include "postgres.h"

#include "commands/defrem.h"
#include "fmgr.h"
#include "replication/logical.h"
#include "utils/memutils.h"

PG_MODULE_MAGIC;

static char blank[65536];
static int	length;
static MemoryContext scratch;

static void
startup(LogicalDecodingContext *ctx, OutputPluginOptions *format, bool creating)
{
	List	   *options = ctx->output_plugin_options;

	length = options == NIL ? 0 : Min(atoi(defGetString(linitial(options))), sizeof(blank));
	scratch = AllocSetContextCreate(ctx->context, "blank lines", 0, 32768, ALLOCSET_DEFAULT_MAXSIZE);
}

static void
write_line(LogicalDecodingContext *ctx, int bytes)
{
	MemoryContext outer;

	if (length == 0)
		return;
	outer = MemoryContextSwitchTo(scratch);
	OutputPluginPrepareWrite(ctx, true);
	appendBinaryStringInfo(ctx->out, blank, bytes);
	OutputPluginWrite(ctx, true);
	MemoryContextSwitchTo(outer);
	MemoryContextReset(scratch);
}

static void
begin(LogicalDecodingContext *ctx, ReorderBufferTXN *txn)
{
	write_line(ctx, strlen("{\"action\":\"B\"}"));
}

static void
change(LogicalDecodingContext *ctx, ReorderBufferTXN *txn, Relation table, ReorderBufferChange *row)
{
	write_line(ctx, length);
}

static void
commit(LogicalDecodingContext *ctx, ReorderBufferTXN *txn, XLogRecPtr lsn)
{
	write_line(ctx, strlen("{\"action\":\"C\"}"));
}

PGDLLEXPORT void
_PG_output_plugin_init(OutputPluginCallbacks *callbacks)
{
	callbacks->startup_cb = startup;
	callbacks->begin_cb = begin;
	callbacks->change_cb = change;
	callbacks->commit_cb = commit;
}
