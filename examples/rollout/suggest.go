package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/suggest"
)

// headroom is the command's default.
const headroom = 1.5

// suggestPolicy does what "tenantlimit suggest" does, with the same code. Your own programs should run the command.
func suggestPolicy(ctx context.Context, s *server) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.admin.URL+"/peaks", nil)
	if err != nil {
		return "", err
	}
	req.Header.Set("Authorization", "Bearer "+s.adminToken)
	resp, err := s.admin.Client().Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("read the peaks: %s", resp.Status)
	}
	var peaks adminapi.NodePeaks
	if err := json.NewDecoder(resp.Body).Decode(&peaks); err != nil {
		return "", fmt.Errorf("read the peaks: %w", err)
	}
	return suggest.Policy([]adminapi.NodePeaks{peaks}, headroom)
}
