package unwind

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"slices"

	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// maxSavedSites leaves a table that loads them room for more. The first that a table met are the ones that it meets most.
const maxSavedSites = maxCachedSites * 3 / 4

// savedRules is the sites of a table. Of many thousand, only some hundreds differ.
type savedRules struct {
	Distinct []savedSite
	// Places has an index into Distinct for each of Positions.
	Positions []uint64
	Places    []uint32
}

type savedSite struct {
	// Rule has one, or none.
	Rule  []rule.Rule
	Facts [siteFacts]bool
}

const siteFacts = 7

func (s *site) facts() [siteFacts]*bool {
	return [...]*bool{&s.noCall, &s.trampoline, &s.returnOnlyInLR, &s.inGoPrologue, &s.runsThread, &s.endsAtCallee, &s.callsSwapcontext}
}

func (s site) saved() (saved savedSite) {
	if s.rule != nil {
		saved.Rule = []rule.Rule{*s.rule}
	}
	for i, fact := range s.facts() {
		saved.Facts[i] = *fact
	}
	return saved
}

// SaveRules returns the rules that have been compiled so far, for [Table.LoadRules] in a later process.
// It returns nil if there are no new ones since the last call, or if the table has problems, which must be found again to be reported.
func (t *Table) SaveRules() []byte {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if !t.unsaved || len(t.problems) > 0 {
		return nil
	}
	var saved savedRules
	places := map[site]uint32{}
	for i, s := range t.sites.Values[:min(len(t.sites.Values), maxSavedSites)] {
		place, known := places[s]
		if !known {
			place = uint32(len(saved.Distinct))
			places[s], saved.Distinct = place, append(saved.Distinct, s.saved())
		}
		saved.Positions, saved.Places = append(saved.Positions, uint64(t.sites.Keys[i])), append(saved.Places, place)
	}
	var encoded bytes.Buffer
	_ = gob.NewEncoder(&encoded).Encode(saved) // It has only types that gob takes.
	t.unsaved = false
	return encoded.Bytes()
}

// LoadRules adds what [Table.SaveRules] returned, so that those rules need no compiling. It is a cache, and no format:
// the caller must see to it that data is whole, of the same files, and from the same build of this program.
func (t *Table) LoadRules(data []byte) error {
	var saved savedRules
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&saved); err != nil {
		return fmt.Errorf("saved unwind rules: %w", err)
	}
	isBeyond := func(place uint32) bool { return uint64(place) >= uint64(len(saved.Distinct)) }
	if len(saved.Places) != len(saved.Positions) || slices.ContainsFunc(saved.Places, isBeyond) {
		return errors.New("saved unwind rules: their lists do not fit each other")
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	distinct := make([]site, len(saved.Distinct))
	for i, s := range saved.Distinct {
		if len(s.Rule) > 0 {
			distinct[i].rule = t.share(&s.Rule[0])
		}
		for j, fact := range distinct[i].facts() {
			*fact = s.Facts[j]
		}
	}
	for i := 0; i < len(saved.Positions) && len(t.sites.Keys) < maxSavedSites; i++ {
		place, _ := t.sites.Place(saved.Positions[i], position(saved.Positions[i]))
		t.sites.Values[place] = distinct[saved.Places[i]]
	}
	return nil
}
