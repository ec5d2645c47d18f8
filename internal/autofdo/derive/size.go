package derive

const (
	// bytesPerEntry covers a row or a name in its table, with the room that a table keeps free.
	bytesPerEntry = 192
	// leastRows is what a new table has room for, in such entries.
	leastRows = 10
)

// Bytes estimates the memory that the counts hold.
func (c *Counts) Bytes() int64 {
	entries := len(c.others)
	for _, build := range c.builds {
		for _, event := range build.events {
			entries += len(event.hosts) + len(event.services)
			for _, rows := range event.rows {
				entries += max(len(rows.Keys), leastRows)
			}
		}
	}
	return int64(entries) * bytesPerEntry
}
