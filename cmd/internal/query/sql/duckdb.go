//go:build cgo && (linux || darwin) && (amd64 || arm64) && !noduckdb

package sql

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/duckdb/duckdb-go/v2"
)

// Available reports whether this build has DuckDB.
const Available = true

// maxCells holds a result to about a gigabyte.
const maxCells = 10_000_000

// execute runs setup and then query in a new database.
func execute(ctx context.Context, settings map[string]string, setup, query string) (*Result, error) {
	parameters := url.Values{}
	for name, value := range settings {
		parameters.Set(name, value)
	}
	db, err := sql.Open("duckdb", "?"+parameters.Encode())
	if err != nil {
		return nil, err
	}
	defer db.Close()
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if _, err := conn.ExecContext(ctx, setup); err != nil {
		return nil, classify(err)
	}
	rows, err := conn.QueryContext(ctx, query)
	if err != nil {
		return nil, classify(err)
	}
	defer rows.Close()
	return collect(rows)
}

func classify(err error) error {
	ofTheQuery := []duckdb.ErrorType{
		duckdb.ErrorTypeParser, duckdb.ErrorTypeSyntax, duckdb.ErrorTypeBinder, duckdb.ErrorTypeCatalog,
		duckdb.ErrorTypeConversion, duckdb.ErrorTypeInterrupt, duckdb.ErrorTypeOutOfMemory, duckdb.ErrorTypeOutOfRange,
	}
	if fault, ok := errors.AsType[*duckdb.Error](err); ok && !slices.Contains(ofTheQuery, fault.Type) {
		return errFiles{err}
	}
	return err
}

func collect(rows *sql.Rows) (*Result, error) {
	types, err := rows.ColumnTypes()
	if err != nil {
		return nil, err
	}
	result, cells, targets := new(Result), make([]any, len(types)), make([]any, len(types))
	for i, column := range types {
		result.Columns, targets[i] = append(result.Columns, column.Name()), &cells[i]
	}
	size := 0
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		row := make([]any, len(cells))
		for i, cell := range cells {
			row[i] = plain(cell, types[i].DatabaseTypeName())
			list, _ := cell.([]any)
			size += 1 + len(list)
		}
		if result.Rows = append(result.Rows, row); size > maxCells {
			return nil, fmt.Errorf("the result has over %d values; add a LIMIT, or write it with COPY (...) TO 'FILE'", maxCells)
		}
	}
	return result, rows.Err()
}

// plain turns a value of the driver's into one of those that a [Result] holds.
func plain(value any, typeName string) any {
	switch v := value.(type) {
	case nil, bool, string:
		return v
	case float32:
		return number(v, float64(v))
	case float64:
		return number(v, v)
	case time.Time:
		return timeText(v, typeName)
	case []byte:
		if typeName == "UUID" && len(v) == len(duckdb.UUID{}) {
			return new(duckdb.UUID(v)).String()
		}
		return fmt.Sprintf(`\x%x`, v)
	case duckdb.Bit:
		return v.String()
	case duckdb.Interval:
		return fmt.Sprintf("P%dM%dDT%sS", v.Months, v.Days, number(float64(v.Micros)/1e6, 0))
	case duckdb.Union:
		return plain(v.Value, "")
	case []any:
		list := make([]any, len(v))
		for i, element := range v {
			list[i] = plain(element, strings.TrimSuffix(typeName, "[]"))
		}
		return list
	case map[string]any:
		object := Object{}
		for _, key := range slices.Sorted(maps.Keys(v)) {
			object = append(object, Member{key, plain(v[key], "")})
		}
		return object
	case duckdb.OrderedMap:
		object, values := Object{}, v.Values()
		for i, key := range v.Keys() {
			object = append(object, Member{text(plain(key, "")), plain(values[i], "")})
		}
		return object
	}
	// What is left is whole numbers of all sizes, and decimals.
	if digits := fmt.Sprint(value); json.Valid([]byte(digits)) {
		return json.Number(digits)
	}
	return fmt.Sprint(value)
}

func number(value any, wide float64) any {
	if math.IsNaN(wide) || math.IsInf(wide, 0) {
		return fmt.Sprint(value)
	}
	digits, _ := json.Marshal(value) // Only the numbers above fail.
	return json.Number(digits)
}

func timeText(t time.Time, typeName string) string {
	switch typeName {
	case "DATE":
		return t.Format(time.DateOnly)
	case "TIME", "TIMETZ":
		return t.UTC().Format("15:04:05.999999")
	default:
		return t.UTC().Format(time.RFC3339Nano)
	}
}
