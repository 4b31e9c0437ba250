package zonetest

import (
	"fmt"
	"strings"
)

// keeperGuest lends its memory to each child that it is told of, as
// guest/frames/keeper.c does.
type keeperGuest struct{}

func (keeperGuest) Run()            {}
func (keeperGuest) Suspend() []byte { return nil }
func (keeperGuest) Stop()           {}

func (keeperGuest) Report(key string, told map[string]string) string {
	var report []string
	for i, child := range strings.Fields(told[key]) {
		report = append(report, fmt.Sprintf("%s:%d", child, 1000*(i+1)))
	}
	return strings.Join(report, " ")
}
