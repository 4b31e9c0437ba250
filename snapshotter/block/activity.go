package block

import (
	"os"
	"path/filepath"
	"strings"
)

// Activity returns a text that changes whenever one of some block devices has worked on a request.
// It includes the time spent on requests, so it also changes while one of them is stuck.
func Activity(devices []string) string {
	var all strings.Builder
	for _, device := range devices {
		// A device that has gone has no activity.
		counters, _ := os.ReadFile(filepath.Join("/sys/class/block", filepath.Base(device), "stat"))
		all.Write(counters)
	}
	return all.String()
}
