# Work for gawk: patterns, formatting, arrays, recursion and sorting.
function depth(n) { return n < 2 ? 1 : depth(n - 1) + depth(n - 2) }
BEGIN {
  for (i = 0; i < 8000; i++) {
    line = sprintf("%d,%x,%.3f", i, i * 7919, sqrt(i))
    gsub(/[0-3]+/, "<&>", line)
    split(line, fields, ",")
    seen[toupper(fields[2])] += depth(i % 6)
  }
  print asorti(seen)
}
