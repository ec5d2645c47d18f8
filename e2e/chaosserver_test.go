package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"time"
)

// served asks the server for each host's total value.
func (c *chaos) served(ctx context.Context) (map[string]int64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.server+"/ui/api/breakdown?by=host", nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var answer struct {
		Error  string
		Groups []struct {
			Value string
			Total int64
		}
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || answer.Error != "" {
		return nil, fmt.Errorf("%s %s (%w)", response.Status, answer.Error, err)
	}
	totals := map[string]int64{}
	for _, group := range answer.Groups {
		totals[group.Value] = group.Total
	}
	return totals, nil
}

// watchServer asks the server again and again. Whatever it answers lies between what the store
// had before the question and what has been offered after it, so a tally never counts beside its commit.
func (c *chaos) watchServer(ctx context.Context) {
	for pace := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-pace {
		c.mutex.Lock()
		stored := c.stored
		c.mutex.Unlock()
		got, err := c.served(ctx)
		if err != nil { // There may be no sample yet, or no store.
			continue
		}
		c.mutex.Lock()
		offered := maps.Clone(c.offered)
		c.answers++
		c.mutex.Unlock()
		for host, total := range offered {
			if got[host] < stored[host].Value || got[host] > total.Value {
				c.t.Errorf("the server gives %s a value of %d, with %d stored and %d offered", host, got[host], stored[host].Value, total.Value)
				return
			}
		}
	}
}

// checkServerHasAll is for when all has been committed.
func (c *chaos) checkServerHasAll() {
	got, err := c.served(c.t.Context())
	want := map[string]int64{}
	for host, total := range c.offered {
		want[host] = total.Value
	}
	if !maps.Equal(got, want) {
		c.t.Errorf("the server gives %v (%v), want %v", got, err, want)
	}
}
