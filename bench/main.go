// Bench measures Towpath beside the other SDKs, and prints the tables of
// docs/performance.md. It needs Linux and npm. From the repository's root:
//
//	go run -C bench .
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/towpath-mcp/towpath/bench/load"
)

var (
	only    = flag.String("only", "", "measure the rows whose names match this `pattern`")
	runs    = flag.Int("runs", 3, "take the median of so many runs")
	span    = flag.Duration("time", 2*time.Second, "the length of each run")
	write   = flag.Bool("write", false, "also replace the tables and the chart in docs/")
	profile = flag.String("profile", "", "run only Towpath, with its CPU profile at http://`address`/profile")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	pattern, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	if *runs < 1 || (*write && (*only != "" || *profile != "")) {
		return errors.New("-runs must be positive, and -write needs every row of every SDK")
	}
	if err := buildPeers(); err != nil {
		return err
	}
	all := sections()
	for _, s := range all {
		for _, r := range s.rows {
			if pattern.MatchString(r.name) {
				if err := r.run(all); err != nil {
					return err
				}
			}
		}
	}
	var tables bytes.Buffer
	writeTables(&tables, all)
	fmt.Print(tables.String())
	if *write {
		return writeDocs(tables.Bytes(), chart(slices.Concat(all[0].rows, all[1].rows[:4])))
	}
	return nil
}

func (r *row) run(all []section) error {
	if *profile != "" {
		_, err := r.measure.run(towpath, *span, []string{"-debug", *profile})
		return err
	}
	fmt.Fprintln(os.Stderr, r.name)
	samples := map[sdk][]load.Sample{}
	var bases []load.Sample
	for range *runs { // the SDKs take turns, so that a slow spell of the machine hits them alike
		for _, of := range r.sdks {
			sample, err := r.measure.run(of, *span, nil)
			if err != nil {
				return fmt.Errorf("%s, %s: %w", r.name, titles[of], err)
			}
			samples[of] = append(samples[of], sample)
		}
		if r.base != "" { // and so does the base
			sample, err := find(all, r.base).measure.run(towpath, *span, nil)
			if err != nil {
				return fmt.Errorf("%s: %w", r.base, err)
			}
			bases = append(bases, sample)
			r.baseCost = median(bases, cost)
		}
	}
	r.medians = map[sdk]load.Sample{}
	for of, s := range samples {
		r.medians[of] = load.Sample{
			Cost:      median(s, cost),
			PerSecond: median(s, func(s load.Sample) float64 { return s.PerSecond }),
			P99:       median(s, func(s load.Sample) float64 { return s.P99 }),
			RSS:       median(s, func(s load.Sample) float64 { return s.RSS }),
		}
	}
	return nil
}

func cost(s load.Sample) float64 { return s.Cost }

func median(samples []load.Sample, field func(load.Sample) float64) float64 {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = field(s)
	}
	slices.Sort(values)
	return values[len(values)/2]
}

func writeDocs(tables, svg []byte) error {
	const page, opening, closing = "../docs/performance.md", "<!-- tables -->\n", "\n<!-- end of tables -->"
	text, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	before, rest, _ := bytes.Cut(text, []byte(opening))
	_, after, ok := bytes.Cut(rest, []byte(closing))
	if !ok {
		return fmt.Errorf("%s lacks the marks around its tables", page)
	}
	text = slices.Concat(before, []byte(opening), tables, []byte(closing), after)
	return errors.Join(os.WriteFile(page, text, 0o644), os.WriteFile("../docs/performance.svg", svg, 0o644))
}
