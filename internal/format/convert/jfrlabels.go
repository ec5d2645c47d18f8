package convert

import (
	"errors"
	"strings"

	"github.com/fleetprof/fleetprof/internal/format/protoscan"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// jfrLabelMemory is for each byte of the table of labels, in which a few bytes make an entry of a map.
const jfrLabelMemory = 24

// jfrContexts is the table of labels that Pyroscope's Java SDK sends beside a recording:
//
//	message Labels  { map<int64, Context> contexts = 1; map<int64, string> strings = 2; }
//	message Context { map<int64, int64> labels = 1; }
type jfrContexts struct {
	// contexts holds each Context as it was sent.
	contexts map[int64][]byte
	strings  map[int64]string
}

func (c *jfrContexts) read(message []byte) error {
	const contextsField, stringsField = 1, 2
	c.contexts, c.strings = map[int64][]byte{}, map[int64]string{}
	rest := protoscan.Each(message, func(f protoscan.Field) {
		switch key, value := mapEntry(f.Bytes); f.Number {
		case contextsField:
			c.contexts[key] = value.Bytes
		case stringsField:
			c.strings[key] = string(value.Bytes)
		}
	})
	if len(rest) > 0 {
		return errors.New(`the part "labels" is damaged or cut short; send it as the SDK writes it, or leave it out`)
	}
	return nil
}

func mapEntry(entry []byte) (key int64, value protoscan.Field) {
	const keyField, valueField = 1, 2
	protoscan.Each(entry, func(f protoscan.Field) {
		switch f.Number {
		case keyField:
			key = int64(f.Varint)
		case valueField:
			value = f
		}
	})
	return key, value
}

// labels returns those of an event, at most one over the limit, and a bound on the memory and work that they cost.
func (c *jfrContexts) labels(context, spanName int64) (labels map[string]string, size int64) {
	labels, size = map[string]string{}, int64(len(c.contexts[context]))
	set := func(key, value string) {
		if value != "" && !strings.HasPrefix(key, "__") && len(labels) <= batch.MaxLabels {
			labels[key], size = value, size+seriesPerLabel+int64(len(key)+len(value))
		}
	}
	if spanName != 0 {
		set("span_name", c.strings[spanName])
	}
	protoscan.Each(c.contexts[context], func(f protoscan.Field) {
		key, value := mapEntry(f.Bytes)
		set(c.strings[key], c.strings[int64(value.Varint)])
	})
	return labels, size
}
