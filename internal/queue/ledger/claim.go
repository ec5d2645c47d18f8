package ledger

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/incident"
)

const (
	claimKey     = "_store.json"
	claimCopyKey = commitsFolder + claimKey
	// embeddedCluster stands for any embedded NATS. A lock sees to it that there is one at a time.
	embeddedCluster = "embedded"

	clusterField, shardsField = "fleetprof.cluster", "fleetprof.shards"
)

// claim ties a store to one NATS, since two would both win the commit.
// The streams carry the same in their metadata.
type claim struct {
	Version int    `json:"version"`
	Cluster string `json:"cluster"`
	Shards  int    `json:"shards"`
	// Address only helps people to tell which cluster is meant.
	Address string `json:"address,omitempty"`
}

func (c claim) String() string {
	if c.Cluster == embeddedCluster {
		return "its embedded NATS"
	}
	return "the NATS first reached at " + c.Address
}

func (c claim) metadata() map[string]string {
	return map[string]string{clusterField: c.Cluster, shardsField: strconv.Itoa(c.Shards)}
}

func readClaimAt(ctx context.Context, bucket store.Bucket, key string) (c claim, err error) {
	if err = readRecord(ctx, bucket, key, &c); err == nil && (c.Cluster == "" || c.Shards < 1 || c.Shards > bus.Slots) {
		err = fmt.Errorf("%s %w: it gives %d shards and the cluster %q, as after a start on a NATS older than %s", bucket.Location(key), ErrDamaged, c.Shards, c.Cluster, leastNATS)
	}
	return c, err
}

// readClaim reads the claim, and restores it from its copy if it is lost or damaged.
// If there is none the error matches [ErrUnused].
func readClaim(ctx context.Context, bucket store.Bucket) (claim, error) {
	c, readErr := readClaimAt(ctx, bucket, claimKey)
	if !lostOrDamaged(readErr) {
		return c, readErr
	}
	c, err := readClaimAt(ctx, bucket, claimCopyKey)
	switch {
	case err == nil:
		_ = writeClaim(ctx, bucket, c, readErr, true) // A process that may only read goes by the copy.
		return c, nil
	case !lostOrDamaged(err):
		return c, err
	}
	return c, unclaimed{bucket.Location(""), readErr}
}

// unclaimed says why a store has no claim.
type unclaimed struct {
	location string
	cause    error
}

func (u unclaimed) Error() string {
	if errors.Is(u.cause, ErrDamaged) {
		return fmt.Sprintf("%v; 'fleetprof worker', 'serve' or 'run' writes it anew", u.cause)
	}
	return fmt.Sprintf("%s: no worker has used this store yet, or it is not mounted (%s is missing)", u.location, claimKey)
}

func (u unclaimed) Unwrap() []error { return []error{ErrUnused, u.cause} }

// writeClaim replaces a claim that is missing or damaged; readErr says which.
// If the store was in use, that is an incident.
func writeClaim(ctx context.Context, bucket store.Bucket, c claim, readErr error, inUse bool) (err error) {
	if errors.Is(readErr, ErrDamaged) {
		err = store.Put(ctx, bucket, claimKey, encodeRecord(c))
	} else {
		err = bucket.Create(ctx, claimKey, encodeRecord(c))
	}
	if err == nil && inUse {
		report(ctx, bucket, incident.Incident{Kind: KindFile, Subject: claimKey, Cause: readErr.Error(), Remedy: "It has been written anew, and no sample is affected."})
	}
	return err
}

// CheckEmbedded fails unless a store belongs to an embedded NATS. It needs no NATS.
func CheckEmbedded(ctx context.Context, bucket store.Bucket) error {
	switch c, err := readClaim(ctx, bucket); {
	case errors.Is(err, ErrUnused):
		return err
	case err != nil:
		return fmt.Errorf("the store %s cannot be used: %w", bucket.Location(""), err)
	case c.Cluster != embeddedCluster:
		return fmt.Errorf("%w: the store %s belongs to %s; give that with --nats, as to 'fleetprof send', or see 'fleetprof store move --help'", ErrRefused, bucket.Location(""), c)
	}
	return nil
}

func (l *Ledger) newClaim(shards int) claim {
	if l.settings.Embedded {
		return claim{Version: formatVersion, Cluster: embeddedCluster, Shards: shards}
	}
	return claim{formatVersion, rand.Text(), shards, bus.Redact(l.js.Conn().ConnectedUrl())}
}

// claimStore ties a store that has no claim to the NATS. Of workers that start together, the one that creates the heads names the cluster.
func (l *Ledger) claimStore(ctx context.Context, readErr error) error {
	committed, err := shardsWithCommits(ctx, l.bucket)
	if err != nil {
		return err
	}
	l.claim = l.newClaim(cmp.Or(l.settings.Shards, committed, 1))
	heads, err := l.EnsureStream(ctx, l.headsConfig())
	if err == nil && heads.CachedInfo().Config.Metadata[clusterField] == "" {
		heads, err = l.nameCluster(ctx, heads.CachedInfo())
	}
	if err != nil {
		return err
	}
	info := heads.CachedInfo()
	l.claim.Cluster = info.Config.Metadata[clusterField]
	l.claim.Shards, _ = strconv.Atoi(info.Config.Metadata[shardsField])
	if l.claim.Cluster == "" {
		return fmt.Errorf("%w: NATS keeps no metadata on streams; every server needs version %s or later", ErrRefused, leastNATS)
	}
	ours := info.State.Msgs == 0 || l.settings.Embedded
	for index := 0; !ours && index < l.claim.Shards; index++ {
		if ours, err = (shard{l, index}).storeHasHead(ctx); err != nil {
			return err
		}
	}
	if ours {
		if err := writeClaim(ctx, l.bucket, l.claim, readErr, committed > 0); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	if l.claim, err = readClaim(ctx, l.bucket); errors.Is(err, ErrUnused) {
		return fmt.Errorf("%w: this NATS already serves another store than %s; give that store, or use another NATS account", ErrRefused, l.bucket.Location(""))
	}
	return err
}

// nameCluster adds the metadata to heads that were created by a NATS too old to keep it. All workers choose the same name.
func (l *Ledger) nameCluster(ctx context.Context, heads *jetstream.StreamInfo) (jetstream.Stream, error) {
	l.claim.Cluster = strconv.FormatInt(heads.Created.UnixNano(), 36)
	config := heads.Config
	config.Metadata = l.claim.metadata()
	return l.js.UpdateStream(ctx, config)
}

// copyClaim keeps the claim's copy up to date. A failure is ignored, so that a worker can start on a full disk.
func (l *Ledger) copyClaim(ctx context.Context) {
	copied, err := readClaimAt(ctx, l.bucket, claimCopyKey)
	outdated := err == nil && copied != l.claim
	if outdated || lostOrDamaged(err) {
		_ = store.Put(ctx, l.bucket, claimCopyKey, encodeRecord(l.claim))
	}
}

// shardsWithCommits returns one more than the highest shard that has committed.
func shardsWithCommits(ctx context.Context, bucket store.Bucket) (shards int, err error) {
	names, err := bucket.Folders(ctx, commitsFolder)
	for _, name := range names {
		if index, err := strconv.Atoi(name); err == nil && index < bus.Slots {
			shards = max(shards, index+1)
		}
	}
	return shards, err
}

// CheckStore fails unless the store is there and still belongs to this NATS.
func (l *Ledger) CheckStore(ctx context.Context) error {
	now, err := readClaim(ctx, l.bucket)
	if err == nil && now != l.claim {
		return fmt.Errorf("%w: the store %s has been moved to %s", ErrRefused, l.bucket.Location(""), now)
	}
	return err
}
