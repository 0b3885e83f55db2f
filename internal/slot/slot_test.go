package slot_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/distlock/distlock/internal/redistest"
	"github.com/distlock/distlock/internal/slot"
)

func TestSlotsAndSiblingsAgreeWithRedis(t *testing.T) {
	client := redistest.NewServer(t, "--cluster-enabled", "yes").Client()
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		key := make([]byte, 1+random.IntN(8))
		for i := range key {
			key[i] = "{}{}ab\x00\xff"[random.IntN(8)]
		}
		sibling := slot.Sibling(string(key), ":label:")
		want, err := client.ClusterKeySlot(t.Context(), string(key)).Result()
		require.NoError(t, err)
		require.EqualValues(t, want, slot.Of(string(key)), "%q", key)
		require.Equal(t, want, client.ClusterKeySlot(t.Context(), sibling).Val(), "%q", key)
		require.True(t, strings.HasPrefix(sibling, string(key)))
	}
}

func TestPlaceReachesEverySlot(t *testing.T) {
	for s := range slot.Count {
		require.Equal(t, s, slot.Of(slot.Place("app:", "fence:", s)))
	}
}

// Releases find each other's keys only while these stay as they are.
func TestSuffixesAreStable(t *testing.T) {
	assert.Equal(t, "invoice:42:distlock:queue:agfb", slot.Sibling("invoice:42", ":distlock:queue:"))
	assert.Equal(t, "report:distlock:job:blyc", slot.Sibling("report", ":distlock:job:"))
}
