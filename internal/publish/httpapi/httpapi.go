// Package httpapi owns what 'fleetprof serve' and its clients must agree on: the routes, and the answer to an upload.
// The messages that also travel through NATS are in package bus.
package httpapi

// The routes that the commands use.
const (
	BatchesRoute = "/api/v1/batches"
	MissingRoute = "/api/v1/symbols/missing"
	UnnamedRoute = "/api/v1/symbols/unnamed"
	RepairRoute  = "/api/v1/symbols/repair"
	SymbolsRoute = "/api/v1/symbols"
	StatusRoute  = "/api/v1/status"
)

// Stored is the answer to an upload.
type Stored struct {
	// Added is false if the store had as good a file.
	Added bool `json:"added"`
}
