package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

var loadRows = []row{{"cpu", generatorCost}, {"memory", generatorMemory}}

// A generator gives the command that calls an address over 64 connections, as fast as it can, for a minute.
type generator func(address string) []string

func generatorCost(lab *Lab) {
	squall := func(address string) []string {
		return lab.loadRun(address, "vus: 64, interval: 0s", 4*time.Minute)
	}
	wrk := func(address string) []string {
		return []string{"wrk", "-t1", "-c64", "-d1m", "http://" + address}
	}
	k6 := func(address string) []string {
		script := lab.file(fmt.Sprintf("import http from 'k6/http'; export default () => { http.get('http://%s/') }", address))
		return []string{"k6", "run", "--no-usage-report", "--address=", "-q", "--discard-response-bodies", "-u", "64", "-d", "1m", script}
	}
	printRow("Built-in load, CPU per request ÷ wrk's", lab.generatorRatio(squall, wrk), "")
	printRow("Built-in load, CPU per request ÷ k6's", lab.generatorRatio(squall, k6), "")
}

// Start-up is left out: the rounds begin once both are sending.
func (lab *Lab) generatorRatio(own, peer generator) string {
	defer lab.stopProxies()
	served := func(sender Proxy) float64 {
		before := requestsServed(sender.address)
		time.Sleep(roundTime)
		return requestsServed(sender.address) - before
	}
	return pairedRatio(served, lab.send(own), lab.send(peer))
}

// Starts a generator against an nginx of its own, which counts its requests.
func (lab *Lab) send(command generator) Proxy {
	address := freeAddress()
	server := fmt.Sprintf("server { listen %s backlog=4096; location / { return 200 '%s'; } location = /count { stub_status; } }",
		address, strings.Repeat("x", bodyBytes))
	lab.start("nginx", address, clientCore, lab.nginxCommand(server)...)
	words := command(address)
	process := lab.startGenerator(words)
	for tries := 0; requestsServed(address) < 1000; tries++ {
		if tries == 200 {
			panic(strings.Join(words, " ") + " sends no load")
		}
		time.Sleep(100 * time.Millisecond)
	}
	return Proxy{words[0], address, process.Process.Pid}
}

func (lab *Lab) startGenerator(words []string) *exec.Cmd {
	process := pinned(proxyCore, words...)
	process.Dir = lab.folder
	check(process.Start())
	lab.stops = append(lab.stops, func() { _, _ = process.Process.Kill(), process.Wait() })
	return process
}

func requestsServed(address string) float64 {
	response := must(http.Get("http://" + address + "/count"))
	defer response.Body.Close()
	counters := strings.Split(string(must(io.ReadAll(response.Body))), "\n")[2]
	return must(strconv.ParseFloat(strings.Fields(counters)[2], 64))
}

// The load goes straight to its address. Only a probe passes the proxy, which is there to have a fault.
func (lab *Lab) loadRun(address, pace string, length time.Duration) []string {
	listen, quarter := freeAddress(), length.Milliseconds()/4
	return []string{lab.binary, "run", "--yes", lab.file(fmt.Sprintf(`apiVersion: squall/v1
metadata: {name: bench}
baseline: %dms
recover: %dms
proxies: [{name: dep, listen: '%s', upstream: '%s'}]
faults: [{name: delay, kind: http.latency, duration: %dms, params: {proxy: dep, delay: 1ms}}]
probes: [{url: 'http://%s/'}]
load: {%s, requests: [{url: 'http://%s/'}]}
hypotheses: [load.error_rate < 1%%]
`, quarter, quarter, listen, lab.upstream, 2*quarter, listen, pace, address))}
}

func generatorMemory(lab *Lab) {
	usual := 20
	if given := os.Getenv("RUN_SECONDS"); given != "" {
		usual = must(strconv.Atoi(given))
	}
	for _, times := range []int{1, 10} {
		rate, seconds := 200*times, usual*times
		process := lab.startGenerator(lab.loadRun(lab.upstream, fmt.Sprint("rate: ", rate), time.Duration(seconds)*time.Second))
		check(process.Wait())
		var report struct{ Load struct{ Requests int } }
		check(json.Unmarshal(must(os.ReadFile(filepath.Join(lab.folder, "report.json"))), &report))
		resident := float64(process.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
		page := must(os.Stat(filepath.Join(lab.folder, "report.html"))).Size() / 1024
		printRow(fmt.Sprintf("Built-in load, %d a second for %d s", rate, seconds),
			fmt.Sprintf("%.1f MiB resident at most, %d KiB of HTML, %d requests", resident, page, report.Load.Requests), "")
	}
}
