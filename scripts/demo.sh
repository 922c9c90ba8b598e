#!/usr/bin/env bash
# Usage: demo.sh MAJOR
# Shows a new partition stalling a subscription, and pg_partrep curing it, on two throwaway clusters.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

major=${1:?usage: demo.sh MAJOR}
scripts/setup.sh "$major"
bin=$(scripts/stage.sh "$major" debug --with-extension)

unset "${!PG@}"
declare -A port
demo_dir=$(mktemp -d "$work_dir/demo-XXXXXX")
# The postgres user may have no access to the checkout.
cd "$demo_dir"
((EUID != 0)) || chown postgres: "$demo_dir"

as_server_user() {
    if ((EUID == 0)); then
        setpriv --reuid postgres --regid postgres --clear-groups "$@"
    else
        "$@"
    fi
}

clean_up() {
    local server
    for server in subscriber publisher; do
        if [[ -f $demo_dir/$server/postmaster.pid ]]; then
            as_server_user "$bin/pg_ctl" stop -s -m immediate -D "$demo_dir/$server" || true
        fi
    done
    rm -rf "$demo_dir"
}
trap clean_up EXIT

start() {
    local server=$1
    as_server_user "$bin/initdb" -D "$server" -U postgres -A trust -E UTF8 --no-locale --no-sync >/dev/null
    cat >>"$server/postgresql.conf" <<-CONF
	listen_addresses = '127.0.0.1'
	unix_socket_directories = ''
	wal_level = logical
	wal_retrieve_retry_interval = 500ms
	CONF
    # A port that is taken makes the start fail, and then another is tried.
    for _ in {1..10}; do
        port[$server]=$((10000 + RANDOM % 20000))
        as_server_user "$bin/pg_ctl" start -s -D "$server" -l "$server.log" -o "-p ${port[$server]}" && return
    done
    die "could not start the $server: $(tail -n 5 "$server.log")"
}

sql() {
    local server=$1
    shift
    "$bin/psql" -X -q -v ON_ERROR_STOP=1 -h 127.0.0.1 -p "${port[$server]}" -U postgres "$@"
}

# Runs a statement, and prints it as a psql session would.
show() {
    printf '%s=# %s;\n' "$1" "$2"
    sql "$1" -c "$2"
}

heading() { printf '\n== %s\n\n' "$*"; }

# wait_until SERVER CONDITION
wait_until() {
    local deadline=$((SECONDS + 60))
    until [[ $(sql "$1" -At -c "SELECT $2") == t ]]; do
        ((SECONDS < deadline)) || die "timed out waiting for: $2"$'\n'"$(tail -n 20 "$1.log")"
        sleep 0.1
    done
}

show_orders() { show subscriber "SELECT tableoid::regclass AS leaf, * FROM orders ORDER BY id"; }
apply_errors="(SELECT apply_error_count FROM pg_stat_subscription_stats)"

heading "Two PostgreSQL $major servers replicate a partitioned table, in the stock way."
for server in publisher subscriber; do
    start "$server"
    show "$server" "CREATE TABLE orders (id int, day date, PRIMARY KEY (id, day)) PARTITION BY RANGE (day)"
    show "$server" "CREATE TABLE orders_jan PARTITION OF orders FOR VALUES FROM ('2030-01-01') TO ('2030-02-01')"
done
show publisher "CREATE PUBLICATION orders_pub FOR TABLE orders WITH (publish_via_partition_root)"
show subscriber "CREATE SUBSCRIPTION orders_sub CONNECTION 'host=127.0.0.1 port=${port[publisher]} user=postgres' PUBLICATION orders_pub"
wait_until subscriber "bool_and(srsubstate = 'r') FROM pg_subscription_rel"
show publisher "INSERT INTO orders VALUES (1, '2030-01-15')"
wait_until subscriber "count(*) = 1 FROM orders"
show_orders

heading "The stall: one row in a new partition holds up every later row."
show publisher "CREATE TABLE orders_feb PARTITION OF orders FOR VALUES FROM ('2030-02-01') TO ('2030-03-01')"
show publisher "INSERT INTO orders VALUES (2, '2030-02-15')"
show publisher "INSERT INTO orders VALUES (3, '2030-01-20')"
wait_until subscriber "$apply_errors >= 2"
printf '\nThe subscriber logs, again and again:\n%s\n\n' "$(grep -m 1 -o 'ERROR: .*' subscriber.log)"
show_orders

heading "The cure: follow the subscription. The publisher needs nothing installed."
show subscriber "CREATE EXTENSION pg_partrep"
show subscriber "SELECT action, relation, state FROM partrep.follow('orders_sub')"
wait_until subscriber "count(*) = 3 FROM orders"
show_orders

heading "With the library preloaded, a new partition is made when its first row arrives."
show subscriber "ALTER SYSTEM SET shared_preload_libraries = pg_partrep"
as_server_user "$bin/pg_ctl" restart -s -D subscriber -l subscriber.log
wait_until subscriber "state = 'ok' AND last_checked > pg_postmaster_start_time() FROM partrep.status"
errors_before=$(sql subscriber -At -c "SELECT $apply_errors")
show publisher "CREATE TABLE orders_mar PARTITION OF orders FOR VALUES FROM ('2030-03-01') TO ('2030-04-01');
            INSERT INTO orders VALUES (4, '2030-03-15')"
wait_until subscriber "count(*) = 4 FROM orders"
show_orders

heading "With one SQL script on the publisher, every tree change arrives at its place in the stream."
echo "psql subscriber -Atc 'SELECT partrep.publisher_script()' | psql publisher"
sql subscriber -At -c "SELECT partrep.publisher_script()" | sql publisher
wait_until subscriber "source = 'stream' AND state = 'ok' FROM partrep.status"
show publisher "TRUNCATE orders_jan; INSERT INTO orders VALUES (1, '2030-01-15')"
wait_until subscriber "count(*) = 3 FROM orders"
wait_until subscriber "state = 'ok' FROM partrep.status"
show_orders
show subscriber "SELECT subscription, source, state FROM partrep.status"
show subscriber "SELECT action, relation, source FROM partrep.history ORDER BY at"
echo "Apply errors since the restart: $(sql subscriber -At -c "SELECT $apply_errors - $errors_before")"
