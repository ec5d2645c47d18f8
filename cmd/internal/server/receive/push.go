package receive

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/zeebo/xxh3"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/fleetprof/fleetprof/internal/format/convert"
	"github.com/fleetprof/fleetprof/internal/format/protoscan"
	"github.com/fleetprof/fleetprof/internal/limit/budget"
)

const (
	pushService = "push.v1.PusherService"
	// maxPushEntries bounds the series, labels and profiles of one request together.
	maxPushEntries = 1 << 18
)

// pushRequest is push.v1.PushRequest.
type pushRequest struct {
	Series []pushSeries `json:"series"`
}

type pushSeries struct {
	Labels  []pushLabel  `json:"labels"`
	Samples []pushSample `json:"samples"`
}

type pushLabel struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type pushSample struct {
	Profile []byte `json:"rawProfile"`
	// SnakeProfile is Profile by the other name that protobuf's JSON allows.
	SnakeProfile []byte `json:"raw_profile"`
	ID           string `json:"ID"`
}

// pushMemory is the most that parsing a request takes.
func pushMemory(data []byte, asJSON bool) int64 {
	const entryBytes = 160
	entries := min(len(data)/2, maxPushEntries)
	if asJSON { // Each null in a list is an entry too.
		entries = bytes.Count(data, []byte("{")) + bytes.Count(data, []byte(","))
	}
	return int64(len(data)) + entryBytes*int64(entries)
}

func parsePush(data []byte, asJSON bool) (request pushRequest, err error) {
	if asJSON {
		if bytes.Count(data, []byte("{")) > maxPushEntries {
			return request, errTooManyEntries
		}
		return request, json.Unmarshal(data, &request)
	}
	entries := 0
	// each visits fields 1 and 2, which are all that matter in these messages.
	each := func(message []byte, first, second func([]byte)) {
		rest := protoscan.Each(message, func(f protoscan.Field) {
			if entries++; entries > maxPushEntries {
				err = errTooManyEntries
			} else if f.Number == 1 {
				first(f.Bytes)
			} else if f.Number == 2 {
				second(f.Bytes)
			}
		})
		if len(rest) > 0 {
			err = errors.New("the body is not a push.v1.PushRequest")
		}
	}
	each(data, func(message []byte) {
		var series pushSeries
		each(message, func(message []byte) {
			var label pushLabel
			each(message, func(b []byte) { label.Name = string(b) }, func(b []byte) { label.Value = string(b) })
			series.Labels = append(series.Labels, label)
		}, func(message []byte) {
			var sample pushSample
			each(message, func(b []byte) { sample.Profile = b }, func(b []byte) { sample.ID = string(b) })
			series.Samples = append(series.Samples, sample)
		})
		request.Series = append(request.Series, series)
	}, func([]byte) {})
	return request, err
}

var errTooManyEntries = refuse(http.StatusRequestEntityTooLarge, "the request has more than %d entries; send it in smaller parts", maxPushEntries)

// push publishes the profiles of a request. One that is at fault fails alone, and then the request does.
func (r *receiver) push(ctx context.Context, key string, body []byte, asJSON bool) error {
	_, err := r.upload(ctx, key, [][]byte{body}, func(t *convert.Target) error {
		data, err := plain(ctx, body, maxProfileBytes)
		if err != nil {
			return err
		}
		if err := budget.Charge(ctx, pushMemory(data, asJSON)); err != nil {
			return err
		}
		request, err := parsePush(data, asJSON)
		if err != nil {
			return err
		}
		// With a key, a retry must number its samples as the first attempt did, so it may skip none.
		p := pusher{receiver: r, target: t, room: 4 * maxProfileBytes, skipKnown: key == ""}
		for _, series := range request.Series {
			if err := p.take(series); err != nil {
				return err
			}
		}
		return p.fault
	})
	return err
}

// pusher is one request on its way.
type pusher struct {
	*receiver
	target *convert.Target
	// room is how many more bytes its profiles may decompress to.
	room      int
	skipKnown bool
	fault     error
}

func (p *pusher) take(series pushSeries) error {
	pairs := map[string]string{}
	for _, label := range series.Labels {
		pairs[label.Name] = label.Value
	}
	p.target.Labels = pyroscopeLabels(pairs)
	labelContention(p.target.Labels, pairs["__name__"])
	labels := xxh3.HashString(fmt.Sprintf("%q", pairs))
	for _, sample := range series.Samples {
		if sample.Profile == nil {
			sample.Profile = sample.SnakeProfile
		}
		id := xxh3.HashString128Seed(sample.ID, labels^xxh3.Hash(sample.Profile))
		if len(sample.Profile) == 0 || p.skipKnown && p.pushed.has(id) {
			continue
		}
		switch err := p.convert(sample.Profile, pairs); {
		case errors.As(err, new(refusal)), errors.Is(err, budget.ErrBusy):
			return err
		case err != nil:
			p.fault = fmt.Errorf("a profile of the service %.64q: %w", p.target.Labels["service"], err)
		case sample.ID != "":
			p.pushed.add(id)
		}
	}
	return nil
}

func (p *pusher) convert(data []byte, pairs map[string]string) error {
	if err := convert.CheckLabels(p.target.Labels); err != nil {
		return err
	}
	defer budget.Scope(p.target.Context)()
	data, err := plain(p.target.Context, data, min(p.room, maxProfileBytes))
	if err != nil {
		p.room -= min(p.room, maxProfileBytes/8) // It may have been inflated nearly whole, so only some may fail this way.
		return err
	}
	p.room -= len(data)
	profile, err := p.target.ReadPprof(data)
	if err != nil {
		return err
	}
	weighSamples(profile, strings.TrimPrefix(pairs["__name__"], "process_"), 0)
	// By this label Alloy tells Pyroscope that no differences are left to take.
	return p.target.Pprof(profile, &convert.Stated{Deltas: pairs["__delta__"] == "false"})
}

// takeConnectPush is Push as a unary call of the Connect protocol.
func (r *receiver) takeConnectPush(w http.ResponseWriter, request *http.Request) error {
	body, err := readMessage(request)
	if err != nil {
		return err
	}
	if err := r.push(request.Context(), request.Header.Get(keyHeader), body, isJSON(request)); err != nil {
		return err
	}
	writeMessage(w, request, http.StatusOK, new(emptypb.Empty))
	return nil
}

// writeConnectError answers as Connect does, whose clients go by the code in the body.
func writeConnectError(w http.ResponseWriter, _ *http.Request, status int, err error) {
	code := "invalid_argument"
	switch status {
	case http.StatusUnprocessableEntity:
		status = http.StatusBadRequest
	case http.StatusTooManyRequests:
		code = "resource_exhausted"
	case http.StatusServiceUnavailable, http.StatusRequestTimeout:
		code = "unavailable"
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]string{"code": code, "message": err.Error()}) // The client has gone.
}
