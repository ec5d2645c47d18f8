package command

import (
	"strings"
	"unicode/utf8"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

// ParseLabels reads the values of --label, each KEY=VALUE.
func ParseLabels(pairs []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, pair := range pairs {
		key, value, found := strings.Cut(pair, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		switch earlier, repeated := labels[key]; {
		case !found || key == "":
			return nil, Usagef("--label %.100q is not KEY=VALUE, such as service=api", pair)
		case !utf8.ValidString(pair):
			return nil, Usagef("--label %.100q is not UTF-8", pair)
		case max(len(key), len(value)) > batch.MaxLabelBytes:
			return nil, Usagef("--label %.100q is longer than %d bytes", pair, batch.MaxLabelBytes)
		case repeated && earlier != value:
			return nil, Usagef("--label %.100q is given two values; keep one", key)
		}
		labels[key] = value
	}
	if len(labels) > batch.MaxLabels/2 { // The rest is left for the labels that captures bring.
		return nil, Usagef("--label is given %d times, limit %d", len(labels), batch.MaxLabels/2)
	}
	return labels, nil
}
