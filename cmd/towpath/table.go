package main

import (
	"strings"
	"unicode/utf8"

	textwidth "golang.org/x/text/width"
)

// printTable prints rows in columns. On a terminal the last one is cut to fit.
func (c *console) printTable(header []string, rows [][]string) {
	rows = append([][]string{header}, rows...)
	last := len(header) - 1
	widths := make([]int, last)
	for _, row := range rows {
		for i := range row {
			if row[i] = oneLine(row[i]); i < last {
				widths[i] = max(widths[i], min(columnsOf(row[i]), widestColumn))
			}
		}
	}
	var out strings.Builder
	limit := width(c.stdout)
	for n, row := range rows {
		line := ""
		for i, cell := range row[:last] {
			line += cell + strings.Repeat(" ", max(widths[i]-columnsOf(cell), 0)+2)
		}
		if limit > 0 {
			row[last] = shorten(row[last], max(limit-columnsOf(line), narrowestColumn))
		}
		if line = strings.TrimRight(line+row[last], " "); n == 0 {
			line = c.bold(line)
		}
		out.WriteString(line + "\n")
	}
	c.write(out.String())
}

const (
	widestColumn    = 60 // a longer cell pushes only its own row
	narrowestColumn = 20
)

// columnsOf returns how wide a terminal shows text.
func columnsOf(text string) int {
	n := utf8.RuneCountInString(text)
	for _, r := range text {
		if kind := textwidth.LookupRune(r).Kind(); kind == textwidth.EastAsianWide || kind == textwidth.EastAsianFullwidth {
			n++
		}
	}
	return n
}
