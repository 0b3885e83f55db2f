// Package slot does Redis Cluster's key arithmetic.
package slot

import (
	"strings"
	"sync"
)

const (
	// Count is the number of slots in a cluster.
	Count = 16384
	// SuffixLen is the number of characters that Place adds to a key.
	SuffixLen = 4
)

// Of returns the slot of key.
func Of(key string) int {
	if tag, ok := hashTag(key); ok {
		key = tag
	}
	return int(crc(0, key) % Count)
}

// Place returns head + label + four characters, chosen so that the key lies in
// the given slot. If head has a hash tag, that decides the slot instead. The
// label must have no braces.
//
// Without a hash tag Redis hashes the whole key, and adding no braces cannot
// create one. The checksum is linear, so the suffix is a table look-up.
func Place(head, label string, slot int) string {
	return place(head, crc(0, head), label, slot)
}

// Sibling returns a key that starts with key and shares its slot.
func Sibling(key, label string) string {
	if _, tagged := hashTag(key); tagged {
		return Place(key, label, Of(key))
	}
	sum := crc(0, key)
	return place(key, sum, label, int(sum%Count))
}

func place(head string, headSum uint16, label string, slot int) string {
	padded := crc(crc(headSum, label), "\x00\x00\x00\x00")
	suffix := suffixes()[int(padded%Count)^slot]
	return head + label + string(suffix[:])
}

func hashTag(key string) (string, bool) {
	_, rest, _ := strings.Cut(key, "{")
	tag, _, closed := strings.Cut(rest, "}")
	return tag, closed && tag != ""
}

// suffixes holds, for each slot, the first four letters in alphabetical order
// that hash to it. It is part of the stored key format.
var suffixes = sync.OnceValue(func() *[Count][SuffixLen]byte {
	var table [Count][SuffixLen]byte
	for n, missing := 0, Count; missing > 0; n++ {
		var word [SuffixLen]byte
		for i, rest := SuffixLen-1, n; i >= 0; i, rest = i-1, rest/26 {
			word[i] = 'a' + byte(rest%26)
		}
		if entry := &table[crc(0, string(word[:]))%Count]; entry[0] == 0 {
			*entry = word
			missing--
		}
	}
	return &table
})

// crc continues a CRC-16/XMODEM checksum over s.
func crc(sum uint16, s string) uint16 {
	for i := range len(s) {
		x := sum>>8 ^ uint16(s[i])
		x ^= x >> 4
		sum = sum<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return sum
}
