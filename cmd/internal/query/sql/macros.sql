-- A source is the name of a view or of a WITH clause that has the columns of samples.

-- The names in a folded stack, root first, with their \xNN escapes undone.
CREATE MACRO frames(folded) AS CASE
  WHEN contains(folded, '\') THEN list_transform(string_split(folded, ';'),
    lambda frame: url_decode(replace(replace(replace(frame, '%', '%25'), '+', '%2B'), '\x', '%')))
  ELSE string_split(folded, ';')
END;

-- One row for each stack of each event. Gauges are averaged over the snapshots of their source.
CREATE MACRO stacks(source) AS TABLE
WITH gauges AS (
  SELECT event, unit, service, host, process, arch, folded, value, snapshots,
    list_filter(map_entries(labels), lambda label: NOT list_contains(numeric_labels, {key: label.key, value: 0, unit: 'sample_label'})) AS labels
  FROM query_table(source) WHERE kind = 'gauge'
), levels AS (
  SELECT event, unit, folded,
    sum(value) / greatest(sum(sum(snapshots)) OVER (PARTITION BY event, unit, service, host, process, arch, labels), 1) AS level
  FROM gauges
  GROUP BY event, unit, service, host, process, arch, labels, folded
)
SELECT event, unit, frames(folded) AS frames, value FROM (
  SELECT event, unit, folded, sum(value) AS value FROM query_table(source) WHERE kind <> 'gauge' GROUP BY ALL
  UNION ALL
  SELECT event, unit, folded, round(sum(level))::HUGEINT FROM levels GROUP BY ALL
);

-- A stack counts once for a function, however often it holds it.
CREATE MACRO functions(source) AS TABLE
SELECT event, unit, function, sum(if(function = leaf, value, 0)) AS self, sum(value) AS total
FROM (SELECT event, unit, value, frames[-1] AS leaf, unnest(list_distinct(frames)) AS function FROM stacks(source))
GROUP BY ALL ORDER BY self DESC, total DESC, function;

CREATE MACRO callers(source, name) AS TABLE
SELECT event, unit, caller, sum(value) AS total FROM (
  SELECT event, unit, value, unnest(list_distinct(list_filter(frames, lambda frame, i: frames[i + 1] = name))) AS caller
  FROM stacks(source) WHERE list_contains(frames, name)
) GROUP BY ALL ORDER BY total DESC, caller;

CREATE MACRO callees(source, name) AS TABLE
SELECT event, unit, callee, sum(value) AS total FROM (
  SELECT event, unit, value, unnest(list_distinct(list_filter(frames, lambda frame, i: i > 1 AND frames[i - 1] = name))) AS callee
  FROM stacks(source) WHERE list_contains(frames, name)
) GROUP BY ALL ORDER BY total DESC, callee;
