// Measures Squall's proxy beside its peers, on loopback, and prints a Markdown table.
//
// Absolute figures swing with the machine, so each proxy is measured at the same time as HAProxy
// and on the same core, and only the ratio is kept. Run it through bench/proxy, or through
// bench/load, which measures the load generator in the same way.
package main

import (
	"fmt"
	"os"
	"os/signal"
	"sort"
	"syscall"
)

const rounds = 3

type row struct {
	name string
	run  func(*Lab)
}

var proxyRows = []row{
	{"http", httpCost}, {"tcp", tcpCost}, {"bulk", bulkCost},
	{"delay", delayError}, {"memory", heldMemory}, {"delayed-bulk", delayedBulk},
}

func main() {
	switch {
	case len(os.Args) == 5 && os.Args[1] == "baseline":
		serveBaseline(os.Args[2], os.Args[3], os.Args[4])
	case len(os.Args) >= 3 && os.Args[1] == "load":
		measure(os.Args[2], loadRows, os.Args[3:])
	case len(os.Args) >= 2:
		measure(os.Args[1], proxyRows, os.Args[2:])
		if !hasToxiproxy() {
			fmt.Println("\nToxiproxy was left out: toxiproxy-server is not on PATH.")
		}
	default:
		fmt.Fprintln(os.Stderr, "usage: bench/proxy [http|tcp|bulk|delay|memory|delayed-bulk ...]")
		os.Exit(2)
	}
}

func measure(binary string, rows []row, chosen []string) {
	lab := newLab(binary)
	defer lab.close()
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-interrupted
		lab.close()
		os.Exit(130)
	}()

	fmt.Println("| Measure | Squall | Peers |\n|---|---|---|")
	for _, row := range rows {
		isChosen := len(chosen) == 0
		for _, name := range chosen {
			isChosen = isChosen || name == row.name
		}
		if isChosen {
			row.run(lab)
			lab.stopProxies()
		}
	}
}

func printRow(measure, squall, peers string) {
	fmt.Printf("| %s | %s | %s |\n", measure, squall, peers)
}

// The value at a share of the way through the values, by nearest rank.
func quantile(values []float64, share float64) float64 {
	sort.Float64s(values)
	return values[int(share*float64(len(values)-1)+0.5)]
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
