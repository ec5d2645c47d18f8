// Package aggregate owns the counting of stacks and code addresses, and their form as Arrow records.
//
// A [Tally] takes rows, adds up the equal ones and gives records. A [Decoder]
// turns records back into rows, so records merge through a Tally too.
package aggregate
