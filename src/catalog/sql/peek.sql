-- The Begin and Relation messages at the head of slot $1, which stays where it is. $2: about how
-- many messages to decode. $3: the publications.
SELECT to_json(array_agg(get_byte(m.data, at) ORDER BY at))
FROM pg_logical_slot_peek_binary_changes($1::name, NULL, $2::int, 'proto_version', '1', 'publication_names', $3)
        WITH ORDINALITY m,
    generate_series(0, length(m.data) - 1) at
WHERE get_byte(m.data, 0) IN (ascii('B'), ascii('R'))
GROUP BY m.ordinality
ORDER BY m.ordinality
