// Package services holds AWS's published quotas: one JSON file, a [quota.Table],
// for each service. It imports no service's client.
package services

import (
	"cmp"
	"embed"
	"encoding/json"
	"strings"
	"sync"

	"github.com/evenkeel-go/evenkeel/internal/quota"
)

//go:embed *.json
var files embed.FS

// tables reads each file when it is first needed.
var tables = func() map[string]func() *quota.Table {
	byName := map[string]func() *quota.Table{}
	entries, _ := files.ReadDir(".")
	for _, entry := range entries {
		byName[entry.Name()] = sync.OnceValue(func() *quota.Table {
			text, _ := files.ReadFile(entry.Name())
			var table quota.Table
			if err := cmp.Or(json.Unmarshal(text, &table), table.Index()); err != nil {
				panic("evenkeel: built-in table " + entry.Name() + ": " + err.Error()) // a test reads every one
			}
			return &table
		})
	}
	return byName
}()

// Table returns the quotas of a service, or nil. "API Gateway" is in api-gateway.json.
func Table(serviceID string) *quota.Table {
	if table := tables[strings.ReplaceAll(strings.ToLower(serviceID), " ", "-")+".json"]; table != nil {
		return table()
	}
	return nil
}
