package main

import (
	"bytes"
	"fmt"
	"net"
	"runtime/debug"
	"time"
)

var request = []byte("GET / HTTP/1.1\r\nHost: bench\r\n\r\n")

func delayError(lab *Lab) {
	errorOf := func(proxy Proxy, delay time.Duration) string {
		var medians, tails []float64
		for round := 0; round < rounds; round++ {
			excess := excessLatencies(proxy, delay)
			medians, tails = append(medians, quantile(excess, 0.5)), append(tails, quantile(excess, 0.99))
		}
		return fmt.Sprintf("%.2f / %.2f", quantile(medians, 0.5), quantile(tails, 0.5))
	}
	const delay = 100 * time.Millisecond
	squall := errorOf(lab.squall("http", lab.upstream, delay.String()), delay)
	peers := "Go " + errorOf(lab.baseline(delay.String()), delay) + ", Squall with no delay " + errorOf(lab.squall("http", lab.upstream, ""), 0)
	printRow("Error of a 100 ms delay, p50 / p99 in ms", squall, peers)
}

// Milliseconds beyond the delay, for 2,000 requests a second over 1,000 connections.
func excessLatencies(proxy Proxy, delay time.Duration) []float64 {
	const count, period, measured = 1000, 500 * time.Millisecond, 6
	connections := connect(proxy, count)
	defer closeAll(connections)
	// A collection here would be counted as the proxy's error.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	results, start := make(chan float64, count*measured), time.Now()
	for place, connection := range connections {
		go func(connection net.Conn, first time.Time) {
			buffer := make([]byte, 1024)
			// The first request also connects to the upstream, and is not counted.
			for turn := 0; turn <= measured; turn++ {
				time.Sleep(time.Until(first.Add(time.Duration(turn) * period)))
				sent := time.Now()
				must(connection.Write(request))
				for read := 0; !bytes.HasSuffix(buffer[:read], []byte("xxxx")); {
					read += must(connection.Read(buffer[read:]))
				}
				if turn > 0 {
					results <- (time.Since(sent) - delay).Seconds() * 1000
				}
			}
		}(connection, start.Add(time.Duration(place)*period/count))
	}
	excess := make([]float64, count*measured)
	for place := range excess {
		excess[place] = <-results
	}
	return excess
}

func heldMemory(lab *Lab) {
	perConnection := func(proxy Proxy) string {
		const count = 5000
		before := proxy.kibibytes("VmRSS")
		connections := connect(proxy, count)
		defer closeAll(connections)
		for _, connection := range connections {
			must(connection.Write(request))
		}
		// It holds them all once it has stopped working.
		for last := -1.0; proxy.cpuSeconds()-last > 0.01; time.Sleep(500 * time.Millisecond) {
			last = proxy.cpuSeconds()
		}
		return fmt.Sprintf("%.1f", (proxy.kibibytes("VmRSS")-before)/count)
	}
	printRow("Resident KiB per HTTP connection held in a delay", perConnection(lab.squall("http", lab.upstream, "1m")), "Go "+perConnection(lab.baseline("1m")))
	printRow("Resident KiB per TCP connection held in a delay", perConnection(lab.squall("tcp", lab.upstream, "1m")), "")
}

func connect(proxy Proxy, count int) []net.Conn {
	connections := make([]net.Conn, count)
	for place := range connections {
		connections[place] = must(net.DialTimeout("tcp", proxy.address, 10*time.Second))
		check(connections[place].SetDeadline(time.Now().Add(time.Minute)))
	}
	return connections
}

func closeAll(connections []net.Conn) {
	for _, connection := range connections {
		connection.Close()
	}
}
