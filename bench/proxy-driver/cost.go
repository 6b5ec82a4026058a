package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const roundTime = 3 * time.Second

// A load drives a proxy for one round, and returns how much work it got through.
type load func(Proxy) float64

func httpCost(lab *Lab) {
	compareCost("HTTP/1.1 pass-through, CPU per request ÷ HAProxy's", requests, lab.haproxy("http", lab.upstream, ""),
		lab.squall("http", lab.upstream, ""), []Proxy{lab.nginx(), lab.baseline("0s")})
}

func tcpCost(lab *Lab) {
	compareCost("TCP pass-through, CPU per request ÷ HAProxy's", requests, lab.haproxy("tcp", lab.upstream, ""),
		lab.squall("tcp", lab.upstream, ""), lab.toxiproxy(lab.upstream))
}

func bulkCost(lab *Lab) {
	source := lab.source()
	splicing := lab.haproxy("tcp", source, " option splice-request\n option splice-response")
	compareCost("TCP bulk, CPU per byte ÷ HAProxy's with splice", download, splicing, lab.squall("tcp", source, ""), lab.toxiproxy(source))
}

func delayedBulk(lab *Lab) {
	proxy := lab.squall("tcp", lab.source(), "100ms")
	var rates []float64
	for round := 0; round < rounds; round++ {
		rates = append(rates, download(proxy)/roundTime.Seconds()/(1<<20))
	}
	figure := fmt.Sprintf("%.0f, with %.0f MB resident at most", quantile(rates, 0.5), proxy.kibibytes("VmHWM")/1024)
	printRow("Bulk through a 100 ms delay, MB/s", figure, "")
}

func compareCost(measure string, drive load, reference, squall Proxy, peers []Proxy) {
	var others []string
	for _, peer := range peers {
		others = append(others, peer.name+" "+pairedRatio(drive, peer, reference))
	}
	printRow(measure, pairedRatio(drive, squall, reference), strings.Join(others, ", "))
}

// The median over the rounds, with its range.
func pairedRatio(drive load, proxy, reference Proxy) string {
	cost := func(proxy Proxy) float64 {
		before := proxy.cpuSeconds()
		work := drive(proxy)
		return (proxy.cpuSeconds() - before) / work
	}
	var ratios []float64
	for round := 0; round < rounds; round++ {
		referenceCost := make(chan float64)
		go func() { referenceCost <- cost(reference) }()
		own := cost(proxy)
		ratios = append(ratios, own/<-referenceCost)
	}
	return fmt.Sprintf("%.2f (%.2f to %.2f)", quantile(ratios, 0.5), quantile(ratios, 0), quantile(ratios, 1))
}

func requests(proxy Proxy) float64 {
	report := string(must(pinned(clientCore, "wrk", "-t1", "-c64", "-d"+roundTime.String(), "http://"+proxy.address).Output()))
	count := regexp.MustCompile(`(\d+) requests in`).FindStringSubmatch(report)
	if count == nil || strings.Contains(report, "Non-2xx") {
		panic(proxy.name + " failed requests:\n" + report)
	}
	return must(strconv.ParseFloat(count[1], 64))
}

func download(proxy Proxy) float64 {
	connection := must(net.Dial("tcp", proxy.address))
	defer connection.Close()
	check(connection.SetReadDeadline(time.Now().Add(roundTime)))
	buffer, total := make([]byte, 1<<20), 0.0
	for {
		length, err := connection.Read(buffer)
		total += float64(length)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return total
		}
		check(err)
	}
}

// The address of a server that sends as fast as it can, until its client leaves.
func (lab *Lab) source() string {
	listener, block := must(net.Listen("tcp", "127.0.0.1:0")), make([]byte, 1<<20)
	lab.stops = append(lab.stops, func() { listener.Close() })
	go func() {
		for {
			connection, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer connection.Close()
				for {
					if _, err := connection.Write(block); err != nil {
						return
					}
				}
			}()
		}
	}()
	return listener.Addr().String()
}
