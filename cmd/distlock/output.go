package main

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf8"
)

// escape writes what is not printable as Go would, since anyone who can write
// to Redis chooses names and owners. Quotes and backslashes stay, so that
// ordinary text can be pasted back and escaping twice changes nothing.
func escape(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		char := s[:size]
		if !strconv.IsPrint(r) || !utf8.ValidString(char) {
			char = strings.Trim(strconv.Quote(char), `"`)
		}
		b.WriteString(char)
		s = s[size:]
	}
	return b.String()
}

// secrets matches the two ways in which a password gets into a message: a URL
// typed in the wrong place, and a server repeating a command that it lacks.
var secrets = regexp.MustCompile(`(://)\S+|(with args beginning with: ).*`)

// sanitize makes an error's message fit to print.
func sanitize(message string) string { return secrets.ReplaceAllString(escape(message), "$1$2...") }

func complain(message string) {
	fmt.Fprintln(os.Stderr, "distlock:", sanitize(strings.TrimPrefix(message, "distlock: ")))
}

// newLogger returns a logger for the failures that no call returns.
func newLogger() *slog.Logger { return slog.New(slog.NewTextHandler(complaints{}, nil)) }

type complaints struct{}

func (complaints) Write(line []byte) (int, error) {
	complain(strings.TrimSpace(string(line)))
	return len(line), nil
}

func printText(text string) error {
	if _, err := os.Stdout.WriteString(text); err != nil {
		return failure{exitFailed, err}
	}
	return nil
}

// printTable aligns the columns of rows, whose cells have been escaped.
func printTable(rows [][]string) error {
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush() // a Builder cannot fail
	return printText(b.String())
}

func printJSON(v any) error {
	text, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return failure{exitFailed, err}
	}
	return printText(string(text) + "\n")
}
