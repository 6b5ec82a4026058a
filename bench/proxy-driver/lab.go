package main

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// Proxies share one core. The driver, its clients and the upstream are on the other.
const proxyCore, clientCore = "0", "1"

const bodyBytes = 64

// Lab starts the servers, and ends each one that it started.
type Lab struct {
	binary, folder string
	// An nginx that answers every request with a small body.
	upstream     string
	stopUpstream func()
	stops        []func()
}

// Proxy is one process that listens on an address.
type Proxy struct {
	name, address string
	pid           int
}

func newLab(binary string) *Lab {
	lab := &Lab{binary: binary, folder: must(os.MkdirTemp("", "squall-bench")), upstream: freeAddress()}
	check(os.Setenv("SQUALL_HOME", filepath.Join(lab.folder, "home")))
	server := fmt.Sprintf("server { listen %s backlog=4096; return 200 '%s'; }", lab.upstream, strings.Repeat("x", bodyBytes))
	lab.start("nginx", lab.upstream, clientCore, lab.nginxCommand(server)...)
	lab.stopUpstream, lab.stops = lab.stops[0], nil
	return lab
}

func (lab *Lab) stopProxies() {
	for _, stop := range lab.stops {
		stop()
	}
	lab.stops = nil
}

func (lab *Lab) close() {
	lab.stopProxies()
	lab.stopUpstream()
	check(os.RemoveAll(lab.folder))
}

func freeAddress() string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	return listener.Addr().String()
}

func pinned(core string, command ...string) *exec.Cmd {
	return exec.Command("taskset", append([]string{"-c", core}, command...)...)
}

func (lab *Lab) file(text string) string {
	file := must(os.CreateTemp(lab.folder, "config"))
	defer file.Close()
	must(file.WriteString(text))
	return file.Name()
}

func (lab *Lab) start(name, address, core string, command ...string) Proxy {
	process := pinned(core, command...)
	process.Stderr = os.Stderr
	check(process.Start())
	lab.stops = append(lab.stops, func() { _, _ = process.Process.Kill(), process.Wait() })
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if connection, err := net.Dial("tcp", address); err == nil {
			connection.Close()
			return Proxy{name, address, process.Process.Pid}
		}
	}
	panic(name + " did not start")
}

// A prepared proxy, with a latency fault on it unless delay is empty.
func (lab *Lab) squall(protocol, upstream, delay string) Proxy {
	address := freeAddress()
	prepare := []string{lab.binary, "prepare", "proxy", "--name", address, "--listen", address, "--upstream", upstream, "--protocol", protocol, "--output", "json"}
	var record struct{ Pid int }
	check(json.Unmarshal(must(pinned(proxyCore, prepare...).Output()), &record))
	lab.stops = append(lab.stops, func() { _ = exec.Command(lab.binary, "revoke", address).Run() })
	if delay != "" {
		check(exec.Command(lab.binary, "create", protocol, "latency", "--proxy", address, "--delay", delay).Run())
	}
	return Proxy{"Squall", address, record.Pid}
}

func (lab *Lab) haproxy(mode, upstream, options string) Proxy {
	address := freeAddress()
	config := fmt.Sprintf("global\n nbthread 1\n maxconn 1000\nlisten bench\n mode %s\n%s\n bind %s\n"+
		" timeout connect 10s\n timeout client 1m\n timeout server 1m\n server upstream %s\n", mode, options, address, upstream)
	return lab.start("HAProxy", address, proxyCore, "haproxy", "-q", "-db", "-f", lab.file(config))
}

func (lab *Lab) nginxCommand(http string) []string {
	config := "daemon off; master_process off; pid nginx.pid; events { worker_connections 16000; }\n" +
		"http { access_log off; keepalive_requests 100000000; "
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		config += kind + "_temp_path temp; "
	}
	return []string{"nginx", "-e", "stderr", "-p", lab.folder, "-c", lab.file(config + http + " }")}
}

func (lab *Lab) nginx() Proxy {
	address := freeAddress()
	http := fmt.Sprintf("upstream pool { server %s; keepalive 128; keepalive_requests 100000000; } server { listen %s; "+
		"location / { proxy_pass http://pool; proxy_http_version 1.1; proxy_set_header Connection ''; } }", lab.upstream, address)
	return lab.start("nginx", address, proxyCore, lab.nginxCommand(http)...)
}

func (lab *Lab) baseline(delay string) Proxy {
	address := freeAddress()
	return lab.start("Go", address, proxyCore, must(os.Executable()), "baseline", address, lab.upstream, delay)
}

func hasToxiproxy() bool {
	_, err := exec.LookPath("toxiproxy-server")
	return err == nil
}

// None if it is not installed.
func (lab *Lab) toxiproxy(upstream string) []Proxy {
	if !hasToxiproxy() {
		return nil
	}
	address := freeAddress()
	_, port, _ := strings.Cut(freeAddress(), ":")
	config := lab.file(fmt.Sprintf(`[{"name": "bench", "listen": %q, "upstream": %q, "enabled": true}]`, address, upstream))
	return []Proxy{lab.start("Toxiproxy", address, proxyCore, "toxiproxy-server", "-port", port, "-config", config)}
}

// The time that all its threads have spent on a CPU.
func (proxy Proxy) cpuSeconds() float64 {
	total := 0.0
	for _, thread := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", proxy.pid))) {
		if text, err := os.ReadFile(thread); err == nil {
			total += must(strconv.ParseFloat(strings.Fields(string(text))[0], 64)) / 1e9
		}
	}
	return total
}

// A size from /proc/PID/status, such as VmRSS.
func (proxy Proxy) kibibytes(field string) float64 {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", proxy.pid)))), field+":")
	return must(strconv.ParseFloat(strings.Fields(rest)[0], 64))
}
