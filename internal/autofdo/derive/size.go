package derive

// bytesPerEntry covers a row or a name in its map, with the room that a map keeps free.
const bytesPerEntry = 192

// Bytes estimates the memory that the counts hold.
func (c *Counts) Bytes() int64 {
	entries := len(c.others)
	for _, build := range c.builds {
		for _, event := range build.events {
			entries += len(event.rows) + len(event.hosts) + len(event.services)
		}
	}
	return int64(entries) * bytesPerEntry
}
