package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"

	"github.com/distlock/distlock"
)

var unlockCommand = subcommand{
	name:     "unlock",
	operands: "NAME TOKEN",
	summary:  "Remove the holder with the token that status shows, or with its UUID.",
	examples: "  distlock unlock deploy 0b9c6f0e-5d0a-4c55-9f3e-7a1d2b8c4e61",
	declare:  func(*flag.FlagSet) action { return unlock },
}

func unlock(ctx context.Context, s *server, operands []string) error {
	name, given := operands[0], operands[1]
	found, err := s.inspect(ctx, name)
	if err != nil {
		return err
	}
	noHolder := failure{exitFailed, fmt.Errorf("that token does not hold %q; 'distlock status' shows who does", name)}
	i := slices.IndexFunc(found.Holders, func(h distlock.Holder) bool {
		uuid, _, _ := strings.Cut(h.Token, "~")
		return escape(given) == escape(h.Token) || given == uuid && found.Kind != distlock.KindForeign
	})
	if i < 0 {
		return noHolder
	}
	token := found.Holders[i].Token
	switch err := s.locker.ForceUnlock(ctx, name, token); {
	case errors.Is(err, distlock.ErrLost):
		return noHolder
	case err != nil:
		return err
	}
	return printText(escape(fmt.Sprintf("Removed %s from %s.", token, name)) +
		"\nIf that holder is alive, it works on until its next renewal.\n")
}
