package services

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/internal/quota"
)

func TestEveryFileIsASoundTable(t *testing.T) {
	require.NotEmpty(t, tables)
	for name, read := range tables {
		text, err := files.ReadFile(name)
		require.NoError(t, err)
		strict := json.NewDecoder(bytes.NewReader(text))
		strict.DisallowUnknownFields()
		require.NoError(t, strict.Decode(new(quota.Table)), name)

		table := read()
		assert.Same(t, table, Table(table.Service), "%s is named after its service", name)
		assert.NotEmpty(t, table.Sources, name)
		for _, q := range table.Quotas {
			assert.Same(t, q, table.Named(q.Name), "%s has %q twice", name, q.Name)
			if q.Limit != (adaptive.Limit{}) {
				assert.NoError(t, q.Limit.Validate(), "%s %s", name, q.Name)
			}
			for _, regional := range q.Regional {
				assert.NoError(t, regional.Limit.Validate(), "%s %s", name, q.Name)
			}
		}
	}
}
