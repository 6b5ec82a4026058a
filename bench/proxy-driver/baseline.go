package main

import (
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"
)

// The Go baseline: the standard library's reverse proxy behind a sleep, with a large idle pool.
func serveBaseline(listen, upstream, delay string) {
	wait := must(time.ParseDuration(delay))
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: upstream})
	// Each round ends with clients that leave in the middle of a request.
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	proxy.Transport = &http.Transport{MaxIdleConns: 2000, MaxIdleConnsPerHost: 2000}
	check(http.ListenAndServe(listen, http.HandlerFunc(func(answer http.ResponseWriter, request *http.Request) {
		time.Sleep(wait)
		proxy.ServeHTTP(answer, request)
	})))
}
