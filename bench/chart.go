package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

const (
	chartWidth, chartTop, rowHeight = 900, 70, 28
	barLeft, barSpan, barHeight     = 410, 420, 18
	// longestBar keeps one huge lead from flattening the other bars.
	longestBar = 10.0
)

// chart draws, for each headline row, how many times better distlock did than
// the best other library.
func chart(results []result) string {
	type bar struct {
		label string
		lead  float64
	}
	var bars []bar
	scale := 1.0
	for _, r := range results {
		m := r.metrics[0]
		lead := r.ratio(m)
		if !m.higherIsBetter {
			lead = 1 / lead
		}
		if r.charted && !math.IsNaN(lead) {
			measure, _, _ := strings.Cut(m.name, ",")
			bars = append(bars, bar{r.title + ": " + measure, lead})
			scale = max(scale, min(lead, longestBar))
		}
	}

	var svg strings.Builder
	bottom, level := chartTop+len(bars)*rowHeight, barLeft+barSpan/scale
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="20" y="30" font-size="17" font-weight="bold">How many times better distlock does than the best other library</text>
`, chartWidth, bottom+20)
	for i, b := range bars {
		y, length, colour := chartTop+i*rowHeight, barSpan*min(b.lead, scale)/scale, "#2f6fb3"
		if b.lead < 1 {
			colour = "#c9662b"
		}
		value := times(b.lead)
		if b.lead > scale {
			value = "» " + value
		}
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>
<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/>
<text x="%.1f" y="%d">%s</text>
`, barLeft-10, y+14, html.EscapeString(b.label), barLeft, y, length, barHeight, colour, max(barLeft+length, level)+6, y+14, value)
	}
	fmt.Fprintf(&svg, `<path d="M%.1f %dV%d" stroke="#1f2328" stroke-dasharray="3"/>
<text x="%.1f" y="%d" text-anchor="middle">level</text>
</svg>
`, level, chartTop-8, bottom, level, chartTop-14)
	return svg.String()
}
