package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/distlock/distlock/internal/redistest"
)

func TestStoryIsTold(t *testing.T) {
	for server, url := range map[string]func(*testing.T) string{
		"embedded":  func(*testing.T) string { return "" },
		"REDIS_URL": func(t *testing.T) string { return "redis://" + redistest.NewServer(t).Addr },
	} {
		t.Run(server, func(t *testing.T) {
			t.Parallel()
			var out strings.Builder
			require.NoError(t, run(&out, url(t)))
			assert.Regexp(t, `(?s)invoice 1.*invoice 2.*dies.*takes over.*invoice 3.*invoice 6.*report for`, out.String())
			assert.Equal(t, invoices, strings.Count(out.String(), "sends invoice"))
			assert.Equal(t, reports, strings.Count(out.String(), "writes the report"))
		})
	}
}
