-- A source is the name of a view or of a WITH clause that has the columns of samples.

-- The names in a folded stack, root first, with their \xNN escapes undone.
CREATE MACRO frames(folded) AS CASE
  WHEN contains(folded, '\') THEN list_transform(string_split(folded, ';'),
    lambda frame: url_decode(replace(replace(replace(frame, '%', '%25'), '+', '%2B'), '\x', '%')))
  ELSE string_split(folded, ';')
END;

-- One row for each stack of each event. Gauges are averaged over the snapshots of their source,
-- and weighted by the share of its service's time for which it ran.
CREATE MACRO stacks(source) AS TABLE
WITH gauges AS (
  SELECT event, unit, service, folded, value, snapshots, if(snapshots > 0, epoch(time), NULL) AS taken,
    [host, process, arch, list_filter(map_entries(labels), lambda label: NOT list_contains(numeric_labels, {key: label.key, value: 0, unit: 'sample_label'}))::VARCHAR] AS taker
  FROM query_table(source) WHERE kind = 'gauge'
), lives AS (
  SELECT event, unit, service, taker, greatest(sum(snapshots), 1) AS turns, max(taken) - min(taken) AS span,
    greatest(span / greatest(turns - 1, 1), if(min(taken) % 3600 = 0 AND max(taken) % 3600 = 0, 3600, 60)) AS pace,
    min(taken) - min(min(taken)) OVER (PARTITION BY event, unit, service) AS late,
    max(max(taken)) OVER (PARTITION BY event, unit, service) - max(taken) AS early
  FROM gauges GROUP BY event, unit, service, taker
), levels AS (
  SELECT event, unit, folded,
    value / turns * if(span > 0, (span + pace) / (span + pace + if(late > 2 * pace, late, 0) + if(early > 2 * pace, early, 0)), 1) AS level
  FROM gauges JOIN lives USING (event, unit, service, taker)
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
