// Package bus owns how fleetprof uses NATS: the subjects, the messages on them, and connecting.
// Producers link it, so it holds no server and knows no store.
package bus

import "strconv"

// Subjects that hosts publish to.
const (
	// Batches is followed by the slot of the batch's producer.
	Batches = "fleetprof.batches."
	// Missing takes a list of [Offer] as JSON. A worker replies with an [Answer].
	Missing = "fleetprof.binaries.missing"
	// Inbox is the prefix of all that belongs to uploads.
	Inbox = "fleetprof.inbox."
)

// Subjects that only workers and operators use.
const (
	// Heads is followed by a shard's number.
	Heads = "fleetprof.heads."
	// Flush is followed by a shard's number. It asks for a commit as soon as the sequence in its body has been read.
	Flush = "fleetprof.flush."
	// Tally is followed by a shard's number. Its worker replies with the state of what it has not yet committed.
	Tally = "fleetprof.tally."
	// Tasks is followed by the name of a queue. It asks any idle worker to do a task of the periodic jobs.
	Tasks = "fleetprof.tasks."
	// Settled is followed by a shard's number. It says that a commit has become visible.
	Settled = "fleetprof.settled."
)

// ReplayHeader carries the key under which a batch that is published again was set aside.
const ReplayHeader = "Fleetprof-Replay"

// Slots is the number of subjects for batches. Shards divide them, so producers need not know how many shards there are.
const Slots = 256

// BatchSubject returns the subject for a producer's batches. Its slot is the first byte of its identity.
func BatchSubject(producer []byte) string { return Batches + strconv.Itoa(int(producer[0])) }

// ShardOf returns the shard that counts a producer's batches.
func ShardOf(producer []byte, shards int) int { return int(producer[0]) % shards }

// ShardSubjects returns the subjects of one shard's stream.
func ShardSubjects(shard, shards int) (subjects []string) {
	if shards == 1 {
		return []string{Batches + "*"}
	}
	for slot := shard; slot < Slots; slot += shards {
		subjects = append(subjects, Batches+strconv.Itoa(slot))
	}
	return subjects
}
