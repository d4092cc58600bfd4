package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/suggest"
)

// suggestPolicy writes nothing unless every node answers, since the missing one may have seen the highest peak.
func suggestPolicy(in *invocation) error {
	var urls []string
	in.Func("url", "", func(url string) error {
		urls = append(urls, url)
		return nil
	})
	var output string
	in.Func("output", "", func(path string) error {
		if path == "" {
			return errors.New("name a file")
		}
		output = path
		return nil
	})
	headroomText := in.String("headroom", "1.5", "")
	if _, err := in.arguments(); err != nil {
		return err
	}
	headroom, err := strconv.ParseFloat(*headroomText, 64)
	if err != nil || math.IsNaN(headroom) || math.IsInf(headroom, 0) || headroom < 1 {
		return usageError(fmt.Sprintf("--headroom is %q, but must be a number of at least 1, like 1.5", *headroomText))
	}
	if in.json {
		return usageError("suggest writes YAML, and takes no --json: the route peaks has the same figures as JSON")
	}
	if len(urls) == 0 {
		urls = []string{in.env("TENANTLIMIT_URL")}
	}

	nodes := make([]adminapi.NodePeaks, len(urls))
	for i, url := range urls {
		in.base = url
		if nodes[i], err = fetch[adminapi.NodePeaks](in, http.MethodGet, "peaks"); err != nil {
			return fmt.Errorf("node %d of %d: %w", i+1, len(urls), err)
		}
	}
	file, err := suggest.Policy(nodes, headroom)
	if err != nil {
		return err
	}
	if output == "" {
		_, err = io.WriteString(in.stdout, file)
		return err
	}
	if err := replaceFile(output, file); err != nil {
		return fmt.Errorf("%s was not written: %w", output, err)
	}
	return nil
}
