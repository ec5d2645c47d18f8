// Package batch owns the message that producers send: its fields, its limits
// and its encoding. batch.proto describes the same for other languages.
//
// [Decode] validates a batch once, so later stages can trust every index in it.
package batch
